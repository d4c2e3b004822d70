// Compares learners through LibTorch's own accessors, so that what sealift loses cannot hide from
// the check.
#pragma once

#include <torch/torch.h>

#include <map>
#include <string>
#include <vector>

#include "common/bits.hpp"
#include "common/training.hpp"

namespace sealift::programs {

using Snapshot = std::map<std::string, torch::Tensor>;

/// The state of `parameter`, by name. Its tensors are the optimizer's own, not copies.
inline Snapshot optimizer_state(const torch::optim::Optimizer& optimizer,
                                const torch::Tensor& parameter) {
  using namespace torch::optim;
  const auto found = optimizer.state().find(parameter.unsafeGetTensorImpl());
  if (found == optimizer.state().end()) return {};
  const auto adam = [](const auto& state) -> Snapshot {
    return {{"step", torch::tensor(state.step())},
            {"exp_avg", state.exp_avg()},
            {"exp_avg_sq", state.exp_avg_sq()},
            {"max_exp_avg_sq", state.max_exp_avg_sq()}};
  };
  const OptimizerParamState* any = found->second.get();
  if (const auto* state = dynamic_cast<const AdamParamState*>(any)) return adam(*state);
  if (const auto* state = dynamic_cast<const AdamWParamState*>(any)) return adam(*state);
  if (const auto* state = dynamic_cast<const SGDParamState*>(any)) {
    return {{"momentum_buffer", state->momentum_buffer()}};
  }
  if (const auto* state = dynamic_cast<const AdagradParamState*>(any)) {
    return {{"step", torch::tensor(state->step())}, {"sum", state->sum()}};
  }
  const auto& state = dynamic_cast<const RMSpropParamState&>(*any);
  return {{"step", torch::tensor(state.step())},
          {"square_avg", state.square_avg()},
          {"momentum_buffer", state.momentum_buffer()},
          {"grad_avg", state.grad_avg()}};
}

/// A copy on the CPU of every number in `learner`, under the name that an error should give it.
inline Snapshot take_snapshot(const Learner& learner) {
  Snapshot snapshot;
  const auto add = [&](const std::string& name, const torch::Tensor& tensor) {
    if (tensor.defined())
      snapshot[name] = tensor.detach().cpu().clone(torch::MemoryFormat::Contiguous);
  };
  const auto parameters = learner.model->named_parameters();
  for (const auto& parameter : parameters) add("parameter " + parameter.key(), *parameter);
  for (const auto& buffer : learner.model->named_buffers()) add("buffer " + buffer.key(), *buffer);

  // The optimizer holds the parameters in the model's order. Only a step can show that they are
  // the model's own.
  std::size_t position = 0;
  std::vector<double> rates;
  for (const auto& group : learner.optimizer->param_groups()) {
    rates.push_back(group.options().get_lr());
    for (const torch::Tensor& parameter : group.params()) {
      const std::string prefix = "optimizer state " + parameters[position++].key() + ".";
      for (const auto& [name, tensor] : optimizer_state(*learner.optimizer, parameter)) {
        add(prefix + name, tensor);
      }
    }
  }
  add("learning rates", torch::tensor(rates, torch::kFloat64));
  add("generator state", learner.rng.get_state());
  return snapshot;
}

/// One line for each entry that is not the same, bit for bit.
inline std::vector<std::string> differences(const Snapshot& expected, const Snapshot& found) {
  std::vector<std::string> lines;
  for (const auto& [name, wanted] : expected) {
    const auto match = found.find(name);
    if (match == found.end()) {
      lines.push_back(name + " is missing");
      continue;
    }
    const torch::Tensor& got = match->second;
    if (got.dtype() != wanted.dtype() || got.sizes() != wanted.sizes()) {
      lines.push_back(c10::str(name, " is ", got.dtype(), got.sizes(), " instead of ",
                               wanted.dtype(), wanted.sizes()));
    } else if (const std::int64_t count = count_different_values(wanted, got); count != 0) {
      lines.push_back(c10::str(name, " differs in ", count, " of ", wanted.numel(), " values"));
    }
  }
  for (const auto& [name, tensor] : found) {
    if (!expected.contains(name)) lines.push_back(name + " is unexpected");
  }
  return lines;
}

}  // namespace sealift::programs
