#pragma once

#include <exception>
#include <sealift/base/table.hpp>
#include <sealift/io/system.hpp>

namespace sealift::core {

/// More threads than this add scratch memory but no speed: memory bandwidth is the limit.
inline constexpr unsigned max_default_threads = 16;

/// How many threads should share `bytes` of work. `wanted` is the user's choice, or 0.
SEALIFT_COLD unsigned thread_count(u64 bytes, bool coded, unsigned wanted) {
  const u64 worthwhile = bytes >> (coded ? 19 : 21);
  if (worthwhile < 2) return 1;
  if (wanted == 0) {
    const unsigned cpus = system::available_cpus();
    wanted = cpus < max_default_threads ? cpus : max_default_threads;
  }
  return worthwhile < wanted ? static_cast<unsigned>(worthwhile) : wanted;
}

/// Threads that share numbered tasks for the length of one call. With no lasting pool, there is
/// nothing to break in a fork and nothing to shut down.
class Crew : Pinned {
 public:
  using Work = FunctionRef<void(Crew&)>;

  /// Runs `work` on up to `threads` threads, and rethrows the first failure. `work` sets up its
  /// scratch space, then loops over next(). The calling thread is one of them, unless the work
  /// `uses_devices`, which would change the caller's current device.
  SEALIFT_COLD static void run(std::size_t tasks, unsigned threads, bool uses_devices, Work work) {
    Crew crew(tasks, work);
    Table<system::Thread> started;
    system::Thread* const helpers = started.extend(threads);
    unsigned count = 0;
    for (unsigned busy = uses_devices ? 0 : 1; busy < threads && busy < tasks; ++busy) {
      if (system::start_thread(helpers[count], &Crew::serve, &crew)) ++count;
    }
    if (uses_devices && count == 0) fail(ErrorKind::limit, {"no thread could be started"});
    crew.attempt(uses_devices ? Work([](Crew& self) { self.watch(); }) : work);
    while (count > 0) system::join_thread(helpers[--count]);
    if (crew.failure_) std::rethrow_exception(crew.failure_);
  }

  /// False once all tasks are taken, or one has failed.
  SEALIFT_COLD bool next(std::size_t& task) {
    if (system::check_interruption) system::check_interruption();
    const system::Monitor::Lock lock(monitor_);
    task = next_++;
    if (task % watch_interval == 0 || task >= tasks_) lock.notify_all();
    return task < tasks_ && !failure_;
  }

  /// Runs `step` once the earlier tasks have run theirs. False if a failure came first.
  SEALIFT_COLD bool in_order(std::size_t task, FunctionRef<void()> step) {
    {
      const system::Monitor::Lock lock(monitor_);
      while (turn_ != task && !failure_) lock.wait();
      if (failure_) return false;
    }
    step();
    const system::Monitor::Lock lock(monitor_);
    ++turn_;
    lock.notify_all();
    return true;
  }

 private:
  Crew(std::size_t tasks, Work work) : tasks_(tasks), work_(work) {}

  static constexpr std::size_t watch_interval = 16;

  static void* serve(void* crew) {
    static_cast<Crew*>(crew)->attempt(static_cast<Crew*>(crew)->work_);
    return nullptr;
  }

  SEALIFT_COLD void attempt(Work work) {
    try {
      work(*this);
    } catch (...) {
      const system::Monitor::Lock lock(monitor_);
      if (!failure_) failure_ = std::current_exception();
      lock.notify_all();
    }
  }

  /// Lets a caller that takes no tasks be interrupted all the same.
  SEALIFT_COLD void watch() {
    for (; system::check_interruption; system::check_interruption()) {
      const system::Monitor::Lock lock(monitor_);
      if (next_ > tasks_ || failure_) return;
      lock.wait();
    }
  }

  system::Monitor monitor_;
  std::size_t tasks_;
  std::size_t next_ = 0;
  std::size_t turn_ = 0;
  Work work_;
  std::exception_ptr failure_;
};

}  // namespace sealift::core
