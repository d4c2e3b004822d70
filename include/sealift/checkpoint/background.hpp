#pragma once

#include <atomic>
#include <functional>
#include <sealift/io/system.hpp>

namespace sealift::core {

/// One job at a time, on a thread of its own. A forked child, such as a data loader's worker, has
/// no such thread, and never waits for it.
class Background : Pinned {
 public:
  ~Background() { join(); }

  /// `job` must not throw. If no thread can be started, it runs now.
  void start(std::function<void()> job) {
    job_ = std::move(job);
    is_done_ = false;
    owner_ = system::process_id();
    has_thread_ = system::start_thread(thread_, &Background::run, this);
    if (!has_thread_) run(this);
  }

  bool is_done() const { return is_done_; }
  /// Whether the last job was started by a process that this one was forked from.
  bool is_inherited() const { return owner_ != 0 && owner_ != system::process_id(); }

  void join() {
    if (std::exchange(has_thread_, false) && !is_inherited()) system::join_thread(thread_);
    owner_ = 0;
  }

 private:
  static void* run(void* self) {
    static_cast<Background*>(self)->job_();
    static_cast<Background*>(self)->is_done_ = true;
    return nullptr;
  }

  std::function<void()> job_;
  system::Thread thread_{};
  std::atomic<bool> is_done_ = true;
  bool has_thread_ = false;
  i64 owner_ = 0;
};

}  // namespace sealift::core
