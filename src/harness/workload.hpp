// What each worker trains. It depends on the worker's index alone, so any process can make it.
#pragma once

#include <cmath>

#include "common/jobs.hpp"

namespace sealift::programs {

// More than a pipe holds, so that a worker that doesn't read blocks its parent.
inline constexpr std::size_t example_count = 2048;
inline constexpr int warm_up_steps = 3;

inline Plan plan_for(int steps) {
  return {.steps = steps, .batch_size = 16, .decay = std::pow(0.9, 1.0 / steps), .threads = 1};
}

/// The options are not the defaults, so that losing one changes the training.
inline std::unique_ptr<torch::optim::Optimizer> make_optimizer(const torch::nn::Module& model,
                                                               int index) {
  using namespace torch::optim;
  const std::vector<torch::Tensor> weights = model.parameters();
  switch (index % 5) {
    case 0:
      return std::make_unique<Adam>(weights, AdamOptions(2e-3).betas({0.8, 0.99}).amsgrad(true));
    case 1:
      return std::make_unique<SGD>(weights, SGDOptions(0.02).momentum(0.9).nesterov(true));
    case 2:
      return std::make_unique<AdamW>(weights, AdamWOptions(2e-3).weight_decay(0.1));
    case 3:
      return std::make_unique<RMSprop>(weights, RMSpropOptions(1e-3).momentum(0.5).centered(true));
    default:
      return std::make_unique<Adagrad>(weights, AdagradOptions(0.01).lr_decay(0.01));
  }
}

/// Each worker gets its own shape, seed and optimizer. A few steps give the optimizer its state.
inline Job make_job(int index, int steps) {
  const auto seed = static_cast<unsigned>(index);
  Job job{make_learner({.channels = 4 + index, .hidden = 32, .dropout = 0.3}, seed),
          to_tensors(generate_examples(example_count, seed)), plan_for(steps)};
  job.learner.optimizer = make_optimizer(*job.learner.model, index);
  train(job.learner, job.data, plan_for(warm_up_steps));
  return job;
}

}  // namespace sealift::programs
