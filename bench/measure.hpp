#pragma once

#include <benchmark/benchmark.h>

#include <chrono>
#include <functional>
#include <sealift/base/memory.hpp>
#include <string>

/// Times a part of one iteration, and leaves out its set-up and clean-up.
using Timer = std::function<void(const std::function<void()>&)>;

inline double seconds(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// A hypervisor may take back the memory that its guest has freed, and whoever touches it next pays
/// 50 times the usual price. This pays it beforehand.
inline void reclaim_memory(std::size_t room = std::size_t{3} << 29) {
  const sealift::core::Block memory = sealift::core::allocate(room);
  sealift::core::system::populate_hint(memory.data, room);
}

/// Registers the row "work/who". Rows of one work are compared with that work's "sealift" row.
inline void add_row(const std::string& work, const std::string& who,
                    const std::function<void(const Timer&)>& iteration) {
  const auto run = [=](benchmark::State& state) {
    iteration([](const std::function<void()>& warm_up) { warm_up(); });
    reclaim_memory();
    for ([[maybe_unused]] auto unused : state) {
      iteration(
          [&](const std::function<void()>& timed) { state.SetIterationTime(seconds(timed)); });
    }
  };
  benchmark::RegisterBenchmark(work + "/" + who, run)
      ->UseManualTime()
      ->Unit(benchmark::kMillisecond);
}

/// Stops the run if a round trip came back wrong: a fast wrong answer is not a result.
inline void require(bool correct, const char* what) {
  if (!correct) throw std::runtime_error(std::string("wrong result: ") + what);
}

void add_record_rows();
void add_compile_rows();
void add_tensor_rows();
void report_scaling();
