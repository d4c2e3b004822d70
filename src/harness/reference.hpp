// The run that a worker's results are held against. Devices round differently, so the worker makes
// it on its own device. Only torch moves and encodes its tensors, so a fault in sealift cannot
// change both sides of the comparison.
#pragma once

#include <torch/serialize.h>

#include <string>
#include <vector>

#include "harness/snapshot.hpp"
#include "harness/workload.hpp"

namespace sealift::programs {

using Pickle = std::vector<char>;

/// A worker's first message.
struct Reference {
  std::string device;
  int gpus = 0;  ///< How many the worker sees.
  Pickle trained;
  Pickle after_a_further_step;
};

inline Pickle pickle(const Snapshot& snapshot) {
  c10::Dict<std::string, torch::Tensor> tensors;
  for (const auto& [name, tensor] : snapshot) tensors.insert(name, tensor);
  return torch::pickle_save(tensors);
}

inline Snapshot unpickle(const Pickle& bytes) {
  Snapshot snapshot;
  for (const auto& entry : torch::pickle_load(bytes).toGenericDict()) {
    snapshot[entry.key().toStringRef()] = entry.value().toTensor();
  }
  return snapshot;
}

inline void move_to(torch::Device device, Job& job) {
  job.data = {job.data.images.to(device), job.data.labels.to(device)};
  job.learner.model->to(device);
  for (const torch::Tensor& parameter : job.learner.model->parameters()) {
    for (const auto& [name, tensor] : optimizer_state(*job.learner.optimizer, parameter)) {
      if (tensor.defined()) tensor.set_data(tensor.to(device));
    }
  }
}

inline Reference make_reference(Job job, torch::Device device) {
  move_to(device, job);
  const auto after = [&](const Plan& plan) {
    train(job.learner, job.data, plan);
    return pickle(take_snapshot(job.learner));
  };
  return {device.str(), static_cast<int>(torch::cuda::device_count()), after(job.plan),
          after(plan_for(1))};
}

}  // namespace sealift::programs
