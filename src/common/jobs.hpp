// What a parent and its workers say to each other: a Job goes out, and a Result comes back.
#pragma once

#include <optional>
#include <sealift/torch.hpp>

#include "common/process.hpp"
#include "common/stopwatch.hpp"
#include "common/training.hpp"

namespace sealift::programs {

struct Job {
  Learner learner;
  Data data;
  Plan plan;
};

struct Result {
  Learner learner;
  double loss = 0;
  double training_seconds = 0;
};

// The parent's side

/// Returns the size of the message.
inline std::size_t send_job(WorkerProcess& worker, const Job& job) {
  std::size_t size = 0;
  worker.exchange("before it took its job", [&](Channel channel) {
    size = sealift::serialize(job, Descriptor{channel.out});
  });
  return size;
}

inline Result receive_result(WorkerProcess& worker) {
  Result result;
  worker.exchange("before its result arrived", [&](Channel channel) {
    result = sealift::deserialize<Result>(Descriptor{channel.in});
  });
  return result;
}

// The worker's side

/// Empty once the parent has no more.
inline std::optional<Job> receive_job(Channel channel, torch::Device device = torch::kCPU) {
  try {
    return sealift::deserialize<Job>(Descriptor{channel.in}, {.device = device});
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::end_of_stream) throw;
    return std::nullopt;
  }
}

inline Result run_job(Job job) {
  const Stopwatch training;
  const double loss = train(job.learner, job.data, job.plan);
  return {std::move(job.learner), loss, training.seconds()};
}

inline void send_result(Channel channel, const Result& result) {
  sealift::serialize(result, Descriptor{channel.out});
}

}  // namespace sealift::programs
