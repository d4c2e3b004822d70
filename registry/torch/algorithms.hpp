// The options and per-parameter state of each optimizer in torch::optim, under Python's names.
#pragma once

#include <torch/optim.h>

#include <sealift/registry/torch/adapters.hpp>
#include <sealift/registry/torch/options.hpp>

namespace sealift::core {

using torch::optim::Optimizer;
using torch::optim::OptimizerOptions;
using torch::optim::OptimizerParamState;

/// Python's optimizers have more options. Most only pick an implementation; the others must be off.
inline void check_python_options(Fields& fields, bool decoupled) {
  if (!fields.loading()) return;
  for (const char* name :
       {"foreach", "fused", "capturable", "differentiable", "initial_lr", "param_names"}) {
    fields.drop(name);
  }
  bool maximize = false;
  bool saved_decoupled = decoupled;
  fields("maximize", maximize)("decoupled_weight_decay", saved_decoupled);
  if (maximize || saved_decoupled != decoupled) {
    fail(ErrorKind::unsupported, {"LibTorch's optimizers have no option '",
                                  maximize ? "maximize" : "decoupled_weight_decay", "'"});
  }
}

/// A step count, which Python keeps in a tensor.
struct StepCount {
  i64* count;
};

template <>
struct Adapter<StepCount> {
  static constexpr bool has_default = false;

  static Value write(Writer& writer, StepCount step) { return writer.write(*step.count); }
  static void read_into(Reader& reader, Value value, StepCount step) {
    *step.count =
        value.tag == Tag::tensor
            ? with_torch(reader, [&] { return reader.read<at::Tensor>(value).item<i64>(); })
            : reader.read<i64>(value);
  }
  static void restore(Reader& reader, Value value, StepCount step) {
    read_into(reader, value, step);
  }
};

struct Algorithm {
  std::string_view name;
  const std::type_info& type;
  bool (*is_used_by)(const Optimizer&);
  /// One with a single empty group.
  std::unique_ptr<Optimizer> (*make)();
  std::unique_ptr<OptimizerOptions> (*make_options)();
  std::unique_ptr<OptimizerParamState> (*make_state)();
  void (*describe_options)(Fields&, OptimizerOptions&);
  void (*describe_state)(Fields&, OptimizerParamState&);
  void (*visit_state)(const TensorVisitor&, OptimizerParamState&);

  Value write(Writer& writer, const OptimizerOptions& options) const {
    return Fields::write(writer, {}, {}, [&](Fields& fields) {
      describe_options(fields, const_cast<OptimizerOptions&>(options));
    });
  }

  Value write(Writer& writer, OptimizerParamState& state) const {
    return Fields::write(writer, {}, {}, [&](Fields& fields) { describe_state(fields, state); });
  }

  std::unique_ptr<OptimizerOptions> read_options(Reader& reader, Value value) const {
    auto options = make_options();
    Fields::read(reader, value, name, nullptr,
                 [&](Fields& fields) { describe_options(fields, *options); });
    return options;
  }

  std::unique_ptr<OptimizerParamState> read_state(Reader& reader, Value value) const {
    auto state = make_state();
    Fields::read(reader, value, name, nullptr,
                 [&](Fields& fields) { describe_state(fields, *state); });
    return state;
  }
};

template <class T, class Options, class State, class DescribeOptions, class DescribeState>
Algorithm make_algorithm(std::string_view name, DescribeOptions /*options*/,
                         DescribeState /*state*/) {
  return {name,
          typeid(T),
          [](const Optimizer& optimizer) { return dynamic_cast<const T*>(&optimizer) != nullptr; },
          []() -> std::unique_ptr<Optimizer> {
            return std::make_unique<T>(std::vector<at::Tensor>(), Options(1));
          },
          []() -> std::unique_ptr<OptimizerOptions> { return std::make_unique<Options>(1); },
          []() -> std::unique_ptr<OptimizerParamState> { return std::make_unique<State>(); },
          [](Fields& fields, OptimizerOptions& options) {
            DescribeOptions()(fields, dynamic_cast<Options&>(options));
            check_python_options(fields, std::is_same_v<T, torch::optim::AdamW>);
          },
          [](Fields& fields, OptimizerParamState& state) {
            auto& own = dynamic_cast<State&>(state);
            if constexpr (requires { own.step(); }) {
              StepCount step{&own.step()};
              fields("step", step);
            }
            DescribeState()(fields, own);
          },
          [](const TensorVisitor& visitor, OptimizerParamState& state) {
            DescribeState()(visitor, dynamic_cast<State&>(state));
          }};
}

inline std::span<const Algorithm> algorithms() {
  using namespace torch::optim;
  constexpr auto adam_options = SEALIFT_OPTIONS(lr, betas, eps, weight_decay, amsgrad);
  constexpr auto adam_state = SEALIFT_OPTIONS(exp_avg, exp_avg_sq, max_exp_avg_sq);
  static const Algorithm all[] = {
      make_algorithm<Adam, AdamOptions, AdamParamState>("torch.optim.Adam", adam_options,
                                                        adam_state),
      make_algorithm<AdamW, AdamWOptions, AdamWParamState>("torch.optim.AdamW", adam_options,
                                                           adam_state),
      make_algorithm<SGD, SGDOptions, SGDParamState>(
          "torch.optim.SGD", SEALIFT_OPTIONS(lr, momentum, dampening, weight_decay, nesterov),
          SEALIFT_OPTIONS(momentum_buffer)),
      make_algorithm<RMSprop, RMSpropOptions, RMSpropParamState>(
          "torch.optim.RMSprop", SEALIFT_OPTIONS(lr, alpha, eps, weight_decay, momentum, centered),
          SEALIFT_OPTIONS(square_avg, momentum_buffer, grad_avg)),
      make_algorithm<Adagrad, AdagradOptions, AdagradParamState>(
          "torch.optim.Adagrad",
          SEALIFT_OPTIONS(lr, lr_decay, weight_decay, initial_accumulator_value, eps),
          SEALIFT_OPTIONS(sum)),
      make_algorithm<LBFGS, LBFGSOptions, LBFGSParamState>(
          "torch.optim.LBFGS",
          SEALIFT_OPTIONS(lr, max_iter, max_eval, tolerance_grad, tolerance_change, history_size,
                          line_search_fn),
          SEALIFT_OPTIONS(func_evals, n_iter, t, prev_loss, d, H_diag, prev_flat_grad, old_dirs,
                          old_stps, ro, al)),
  };
  return all;
}

inline const Algorithm& algorithm_of(const Walk& walk, const Optimizer& optimizer) {
  for (const Algorithm& algorithm : algorithms()) {
    if (algorithm.is_used_by(optimizer)) return algorithm;
  }
  walk.fail(ErrorKind::unsupported,
            {demangle(typeid(optimizer)),
             " is not one of torch::optim's optimizers; give it a describe()"});
}

}  // namespace sealift::core
