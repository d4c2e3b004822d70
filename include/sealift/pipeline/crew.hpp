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

  /// Runs `work` on the calling thread and up to `threads` - 1 others, and rethrows the first
  /// failure. `work` sets up its scratch space, then loops over next().
  SEALIFT_COLD static void run(std::size_t tasks, unsigned threads, Work work) {
    Crew crew(tasks, work);
    Table<system::Thread> started;
    system::Thread* const helpers = started.extend(threads);
    unsigned count = 0;
    while (count + 1 < threads && count + 1 < tasks &&
           system::start_thread(helpers[count], &Crew::serve, &crew)) {
      ++count;
    }
    serve(&crew);
    while (count > 0) system::join_thread(helpers[--count]);
    if (crew.failure_) std::rethrow_exception(crew.failure_);
  }

  /// False once all tasks are taken, or one has failed.
  SEALIFT_COLD bool next(std::size_t& task) {
    if (system::check_interruption) system::check_interruption();
    const system::Monitor::Lock lock(monitor_);
    task = next_++;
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

  SEALIFT_COLD static void* serve(void* self) {
    Crew& crew = *static_cast<Crew*>(self);
    try {
      crew.work_(crew);
    } catch (...) {
      const system::Monitor::Lock lock(crew.monitor_);
      if (!crew.failure_) crew.failure_ = std::current_exception();
      lock.notify_all();
    }
    return nullptr;
  }

  system::Monitor monitor_;
  std::size_t tasks_;
  std::size_t next_ = 0;
  std::size_t turn_ = 0;
  Work work_;
  std::exception_ptr failure_;
};

}  // namespace sealift::core
