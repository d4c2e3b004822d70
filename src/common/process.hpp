// Worker processes, from both sides. Nothing here knows what travels through the pipes.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <filesystem>
#include <functional>
#include <string>
#include <utility>
#include <vector>

namespace sealift::programs {

using Seconds = std::chrono::duration<double>;

/// One side's ends of the two pipes between a parent and a worker.
struct Channel {
  int in = -1;
  int out = -1;
};

class OwnedFd {
 public:
  explicit OwnedFd(int fd = -1) : fd_(fd) {}
  OwnedFd(OwnedFd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  OwnedFd& operator=(OwnedFd&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~OwnedFd();

  int get() const { return fd_; }

 private:
  int fd_;
};

/// This program, started again in the root folder with "--worker" and `arguments`. It never
/// outlives this object, or this process. Every failure throws a std::runtime_error that names it.
class WorkerProcess {
 public:
  /// `timeout` applies to each call that waits for the worker.
  WorkerProcess(const std::string& name, const std::vector<std::string>& arguments,
                Seconds timeout);
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess();

  /// Such as "worker 1 (pid 4242)".
  const std::string& name() const { return name_; }

  /// Loading large libraries takes what it takes, so this allows at least a minute.
  void wait_until_started();
  /// Returns when the first byte of a reply can be read, or the worker has gone.
  void wait_for_reply();
  /// Runs `talk`, which may block on the pipes: killing the worker at the deadline unblocks it.
  /// `when` ends the error message, as in "before it took its job".
  void exchange(const std::string& when, const std::function<void(Channel)>& talk);
  /// The same for a worker's first message, which may have to wait for more libraries to load.
  void first_exchange(const std::string& when, const std::function<void(Channel)>& talk);
  /// Ends the worker's input, and expects it to exit with status 0.
  void finish();

 private:
  void guard(const std::string& when, Seconds timeout, const std::function<void()>& wait);
  bool has_hung_up() const;
  /// Leaves the process unreaped, so that its pid stays safe to signal.
  void wait_for_exit();
  void kill_and_reap();

  std::string name_;
  Seconds timeout_;
  OwnedFd to_worker_;
  OwnedFd from_worker_;
  OwnedFd control_;
  pid_t pid_ = -1;
  int exit_status_ = -1;
  int fatal_signal_ = 0;
};

std::filesystem::path own_executable();

/// Whether a WorkerProcess started this program. Its arguments then begin at argv[2].
bool is_worker(int argc, const char* const* argv);

/// A worker's main(). The text of an exception from `work` goes into the parent's error.
int run_worker(const std::function<void(Channel)>& work);

}  // namespace sealift::programs
