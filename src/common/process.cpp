#include "common/process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#ifdef __APPLE__
#include <mach-o/dyld.h>
#endif

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <future>
#include <optional>
#include <sstream>
#include <string_view>
#include <system_error>
#include <thread>
#include <tuple>

namespace sealift::programs {
namespace {

constexpr std::string_view worker_flag = "--worker";

// A worker's descriptors. They are not its standard streams, which any library may print to.
constexpr int input_fd = 3;
constexpr int output_fd = 4;
// Carries one byte when the worker has started, and then the text of its exception, if any. That
// can't use the pipes, which may be in the middle of a message.
constexpr int control_fd = 5;

// Fits a socket's buffer, since the parent reads it only after the worker has exited.
constexpr std::size_t longest_report = 4096;

constexpr Seconds time_to_load{60};

template <class Call>
auto check(const char* doing, Call call) {
  for (;;) {
    const auto result = call();
    if (result >= 0) return result;
    if (errno != EINTR) throw std::system_error(errno, std::generic_category(), doing);
  }
}

/// Renumbers both ends to above a worker's descriptors, and keeps other workers from inheriting
/// them.
std::pair<OwnedFd, OwnedFd> own_ends(const int (&ends)[2]) {
  const OwnedFd first(ends[0]);
  const OwnedFd second(ends[1]);
  const auto copy = [](const OwnedFd& end) {
    return OwnedFd(check("cannot copy a descriptor",
                         [&] { return ::fcntl(end.get(), F_DUPFD_CLOEXEC, control_fd + 1); }));
  };
  return {copy(first), copy(second)};
}

std::pair<OwnedFd, OwnedFd> make_pipe() {
  int ends[2];
  check("cannot make a pipe", [&] { return ::pipe(ends); });
  return own_ends(ends);
}

std::pair<OwnedFd, OwnedFd> make_socket_pair() {
  int ends[2];
  check("cannot make a socket pair", [&] { return ::socketpair(AF_UNIX, SOCK_STREAM, 0, ends); });
  return own_ends(ends);
}

/// Allocates nothing, so it is safe between fork() and exec().
[[noreturn]] void become_worker(char* const* argv, int input, int output, int control) {
  if (::dup2(input, input_fd) >= 0 && ::dup2(output, output_fd) >= 0 &&
      ::dup2(control, control_fd) >= 0 && ::dup2(STDERR_FILENO, STDOUT_FILENO) >= 0 &&
      ::chdir("/") == 0) {
    ::execv(argv[0], argv);
  }
  ::_exit(127);  // As a shell does for a command that it cannot run.
}

bool read_byte(int fd) {
  char byte = 0;
  return check("cannot read the control socket", [&] { return ::read(fd, &byte, 1); }) == 1;
}

std::string read_report(int fd) {
  std::string report(longest_report, '\0');
  const ssize_t size = ::recv(fd, report.data(), report.size(), MSG_DONTWAIT);
  report.resize(size < 0 ? 0 : static_cast<std::size_t>(size));
  return report;
}

/// The parent never writes to the control socket, so a read returns only once the parent is gone.
[[noreturn]] void exit_with_parent() {
  char byte = 0;
  while (::read(control_fd, &byte, 1) < 0 && errno == EINTR) {
  }
  ::_exit(1);
}

/// Kills a process unless it is stopped in time.
class Watchdog {
 public:
  Watchdog(pid_t pid, Seconds timeout)
      : fired_(std::async(std::launch::async, [=, stopped = stop_.get_future()] {
          return stopped.wait_for(timeout) == std::future_status::timeout &&
                 ::kill(pid, SIGKILL) == 0;
        })) {}
  ~Watchdog() {
    if (fired_.valid()) stop_.set_value();
  }

  /// True if that was too late.
  bool stop() {
    stop_.set_value();
    return fired_.get();
  }

 private:
  std::promise<void> stop_;
  std::future<bool> fired_;
};

}  // namespace

OwnedFd::~OwnedFd() {
  if (fd_ >= 0) ::close(fd_);
}

WorkerProcess::WorkerProcess(const std::string& name, const std::vector<std::string>& arguments,
                             Seconds timeout)
    : timeout_(timeout) {
  std::vector<std::string> words{own_executable().string(), std::string(worker_flag)};
  words.insert(words.end(), arguments.begin(), arguments.end());
  std::vector<char*> argv(words.size() + 1);
  std::ranges::transform(words, argv.begin(), [](std::string& word) { return word.data(); });

  OwnedFd input;
  OwnedFd output;
  OwnedFd control;
  std::tie(input, to_worker_) = make_pipe();
  std::tie(from_worker_, output) = make_pipe();
  std::tie(control, control_) = make_socket_pair();

  std::signal(SIGCHLD, SIG_DFL);  // An inherited SIG_IGN would discard the exit status.
  pid_ = check("cannot start a worker", [] { return ::fork(); });
  if (pid_ == 0) become_worker(argv.data(), input.get(), output.get(), control.get());
  name_ = name + " (pid " + std::to_string(pid_) + ")";
}

WorkerProcess::~WorkerProcess() {
  kill_and_reap();
}

void WorkerProcess::wait_until_started() {
  guard("before it had started", std::max(timeout_, time_to_load), [&] {
    if (read_byte(control_.get())) return;
    wait_for_exit();
    throw std::runtime_error("it never reported for work");
  });
}

void WorkerProcess::wait_for_reply() {
  exchange("before it replied", [](Channel channel) {
    pollfd reply{channel.in, POLLIN, 0};
    check("cannot wait for a reply", [&] { return ::poll(&reply, 1, -1); });
  });
}

void WorkerProcess::exchange(const std::string& when, const std::function<void(Channel)>& talk) {
  guard(when, timeout_, [&] { talk({from_worker_.get(), to_worker_.get()}); });
}

void WorkerProcess::first_exchange(const std::string& when,
                                   const std::function<void(Channel)>& talk) {
  guard(when, std::max(timeout_, time_to_load),
        [&] { talk({from_worker_.get(), to_worker_.get()}); });
}

void WorkerProcess::finish() {
  to_worker_ = OwnedFd();
  guard("after its last job", timeout_, [&] {
    wait_for_exit();
    if (exit_status_ != 0) throw std::runtime_error("it should have exited with status 0");
  });
  kill_and_reap();
}

void WorkerProcess::guard(const std::string& when, Seconds timeout,
                          const std::function<void()>& wait) {
  if (pid_ < 0) throw std::logic_error(name_ + " has already ended");
  std::optional<std::string> failure;
  Watchdog watchdog(pid_, timeout);
  try {
    wait();
  } catch (const std::exception& error) {
    failure = error.what();
    // A broken pipe is only the symptom: the worker's end says what happened.
    if (has_hung_up()) wait_for_exit();
  }
  const bool timed_out = watchdog.stop();
  if (!failure && !timed_out) return;
  kill_and_reap();

  std::ostringstream message;
  message << name_;
  if (timed_out) {
    message << " timed out after " << timeout.count() << " s " << when << ", and was killed";
  } else if (const std::string report = read_report(control_.get()); !report.empty()) {
    message << " threw an exception " << when << ": " << report;
  } else if (fatal_signal_ != 0) {
    message << " died of signal " << fatal_signal_ << " (" << ::strsignal(fatal_signal_) << ") "
            << when << ": " << *failure;
  } else if (exit_status_ >= 0) {
    message << " exited with status " << exit_status_ << ' ' << when << ": " << *failure;
  } else {
    message << " was stopped by an error in its parent " << when << ": " << *failure;
  }
  throw std::runtime_error(message.str());
}

bool WorkerProcess::has_hung_up() const {
  pollfd ends[] = {{from_worker_.get(), POLLIN, 0}, {to_worker_.get(), POLLOUT, 0}};
  check("cannot inspect the pipes", [&] { return ::poll(ends, 2, 0); });
  return ((ends[0].revents | ends[1].revents) & (POLLHUP | POLLERR)) != 0;
}

void WorkerProcess::wait_for_exit() {
  siginfo_t end{};
  check("cannot wait for a worker",
        [&] { return ::waitid(P_PID, static_cast<id_t>(pid_), &end, WEXITED | WNOWAIT); });
  (end.si_code == CLD_EXITED ? exit_status_ : fatal_signal_) = end.si_status;
}

void WorkerProcess::kill_and_reap() {
  if (pid_ < 0) return;
  ::kill(pid_, SIGKILL);
  while (::waitpid(pid_, nullptr, 0) < 0 && errno == EINTR) {
  }
  pid_ = -1;
}

std::filesystem::path own_executable() {
#ifdef __APPLE__
  std::uint32_t size = 0;
  ::_NSGetExecutablePath(nullptr, &size);
  std::string path(size, '\0');
  ::_NSGetExecutablePath(path.data(), &size);
  return std::filesystem::canonical(path.c_str());
#else
  return std::filesystem::read_symlink("/proc/self/exe");
#endif
}

bool is_worker(int argc, const char* const* argv) {
  return argc > 1 && argv[1] == worker_flag;
}

int run_worker(const std::function<void(Channel)>& work) {
  if (::send(control_fd, "+", 1, 0) != 1) {
    std::fputs("error: --worker is only for the processes that this program starts\n", stderr);
    return 1;
  }
  std::string report;
  try {
    // A program that the worker runs must not hold the pipes open after the worker's death.
    for (const int fd : {input_fd, output_fd, control_fd}) ::fcntl(fd, F_SETFD, FD_CLOEXEC);
    std::thread(exit_with_parent).detach();
    work({input_fd, output_fd});
    return 0;
  } catch (const std::exception& error) {
    report = error.what();
  } catch (...) {
    report = "it is not a std::exception";
  }
  ::send(control_fd, report.data(), std::min(report.size(), longest_report), 0);
  return 1;
}

}  // namespace sealift::programs
