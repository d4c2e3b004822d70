#pragma once

#include <chrono>

#include "print.hpp"

namespace sealift::cli {

/// A line on standard error, if that is a terminal and the work turns out to be long. It is wiped
/// at the end.
class Progress : Pinned {
 public:
  /// `total` is in bytes, or 0 if it is unknown.
  Progress(const char* doing, u64 total) : doing_(doing), total_(total) {}
  ~Progress() {
    if (width_ != 0) std::fprintf(stderr, "\r%*s\r", width_, "");
  }

  /// For any thread.
  void advance(u64 bytes) {
    if (!is_terminal_) return;
    const system::Monitor::Lock lock(monitor_);
    done_ += bytes;
    const Clock::time_point now = Clock::now();
    if (now < due_) return;
    due_ = now + std::chrono::milliseconds(100);
    const auto done = static_cast<double>(done_);
    const double seconds = std::chrono::duration<double>(now - start_).count();
    std::string line = concat({doing_, " ", size_text(done_)});
    if (total_ != 0) {
      line += concat({" of ", size_text(total_), " (",
                      real_text(100 * done / static_cast<double>(total_), "%.0f"), "%)"});
    }
    line += concat({", ", size_text(static_cast<u64>(done / seconds)), "/s"});
    width_ = std::max(width_, static_cast<int>(line.size()));
    std::fprintf(stderr, "\r%-*s", width_, line.c_str());
  }

 private:
  using Clock = std::chrono::steady_clock;

  const char* doing_;
  u64 total_;
  u64 done_ = 0;
  int width_ = 0;
  bool is_terminal_ = ::isatty(STDERR_FILENO) == 1;
  Clock::time_point start_ = Clock::now();
  Clock::time_point due_ = start_ + std::chrono::milliseconds(300);
  system::Monitor monitor_;
};

}  // namespace sealift::cli
