#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <torch/torch.h>

#include <algorithm>
#include <memory>
#include <mutex>

#include "common/examples.hpp"
#include "common/model.hpp"

namespace sealift::programs {

/// Everything that training changes.
struct Learner {
  std::shared_ptr<torch::nn::Module> model;
  std::unique_ptr<torch::optim::Optimizer> optimizer;
  at::Generator rng;
};

struct Data {
  torch::Tensor images;
  torch::Tensor labels;
};

struct Plan {
  int steps = 1;
  int batch_size = 32;
  /// Multiplies the learning rate after each step.
  double decay = 1;
  /// The order of floating-point sums depends on it. 0 leaves LibTorch's choice.
  int threads = 0;
};

inline Data to_tensors(const Examples& examples) {
  const auto copy = [](const std::vector<std::uint8_t>& bytes) {
    torch::Tensor tensor = torch::empty({std::ssize(bytes)}, torch::kUInt8);
    std::ranges::copy(bytes, tensor.data_ptr<std::uint8_t>());
    return tensor;
  };
  return {copy(examples.pixels).view({-1, image_side, image_side}),
          copy(examples.labels).to(torch::kInt64)};
}

/// A new model and generator that depend on `seed` alone, with no optimizer yet.
inline Learner make_learner(const CnnConfig& config, std::uint64_t seed) {
  torch::manual_seed(seed);
  Learner learner;
  learner.model = std::make_shared<CnnImpl>(config);
  learner.rng = at::detail::getDefaultCPUGenerator().clone();
  return learner;
}

inline void copy_state(at::Generator from, at::Generator to) {
  const std::scoped_lock lock(from.mutex(), to.mutex());
  to.set_state(from.get_state());
}

/// Dropout on a GPU draws from the GPU's generator. Seeding that from the CPU's keeps the learner's
/// one generator in charge, wherever the learner goes next.
inline void seed_from_the_cpu(torch::Device device) {
  if (device.is_cpu()) return;
  const auto seed = torch::empty({}, torch::kInt64).random_().item<std::int64_t>();
  at::Generator generator = at::globalContext().defaultGenerator(device);
  const std::scoped_lock lock(generator.mutex());
  generator.set_current_seed(static_cast<std::uint64_t>(seed));
}

/// Trains on random batches, and returns the loss of the last one.
inline double train(Learner& learner, const Data& data, const Plan& plan) {
  if (plan.threads != 0 && plan.threads != torch::get_num_threads()) {
    torch::set_num_threads(plan.threads);
  }
  // Dropout can only draw from the default generator.
  copy_state(learner.rng, at::detail::getDefaultCPUGenerator());
  const torch::Device device = data.images.device();
  double last_loss = 0;
  for (int step = 0; step < plan.steps; ++step) {
    seed_from_the_cpu(device);
    const auto batch =
        torch::randint(data.labels.size(0), {plan.batch_size}, torch::kInt64).to(device);
    const torch::Tensor loss =
        torch::cross_entropy_loss(forward(*learner.model, data.images.index_select(0, batch)),
                                  data.labels.index_select(0, batch));
    loss.backward();
    learner.optimizer->step();
    learner.model->zero_grad();
    for (auto& group : learner.optimizer->param_groups()) {
      group.options().set_lr(group.options().get_lr() * plan.decay);
    }
    last_loss = loss.item<double>();
  }
  copy_state(at::detail::getDefaultCPUGenerator(), learner.rng);
  return last_loss;
}

}  // namespace sealift::programs
