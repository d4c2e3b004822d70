#pragma once

#include <map>
#include <sealift/registry/torch/algorithms.hpp>
#include <sealift/registry/torch/hierarchy.hpp>
#include <sealift/registry/torch/module_restorer.hpp>

namespace sealift::core {

inline Value write_optimizer(Writer& writer, const Optimizer& optimizer) {
  if (const u32 known = writer.noted(&optimizer); known != no_index) return {Tag::node, known};
  const Algorithm& algorithm = algorithm_of(writer, optimizer);
  Builder& builder = writer.builder();
  RecordWriter record(writer);
  writer.noted(&optimizer) = record.value().index();
  record.add("algorithm", algorithm.name);
  record.add_value("defaults", algorithm.write(writer, optimizer.defaults()));

  const auto groups = builder.open();
  for (const auto& group : optimizer.param_groups()) {
    RecordWriter fields(writer);
    fields.add("params", group.params());
    fields.add_value(
        "options",
        algorithm.write(writer, group.has_options() ? group.options() : optimizer.defaults()));
    builder.push(fields.close({}));
  }
  record.add_value("param_groups", builder.close(groups, Kind::list));

  // LibTorch keys the state by address. Here the key is the parameter itself.
  const auto states = builder.open();
  for (const auto& group : optimizer.param_groups()) {
    for (const at::Tensor& parameter : group.params()) {
      const auto state = optimizer.state().find(parameter.unsafeGetTensorImpl());
      if (state == optimizer.state().end() || !state->second) continue;
      builder.push(writer.write(parameter));
      builder.push(algorithm.write(writer, *state->second));
    }
  }
  record.add_value("state", builder.close(states, Kind::dict));
  record.add_value("extra", write_extra_state(writer, optimizer));
  const bool is_subclass = typeid(optimizer) != algorithm.type;
  return record.close(is_subclass ? demangle(typeid(optimizer)) : algorithm.name, 1,
                      Kind::optimizer);
}

/// An optimizer as the message has it, with its parameters not yet resolved.
struct SavedOptimizer {
  struct Group {
    std::vector<Value> parameters;
    Value options;
  };

  std::string algorithm;
  Value defaults;
  Value extra;
  std::vector<Group> groups;
  std::map<u64, Value> states;  ///< By the parameter's identity.

  SavedOptimizer(Reader& reader, Value value) {
    RecordReader record(reader, value, "an optimizer", Kind::optimizer);
    algorithm = record.read<std::string>("algorithm");
    defaults = record.require("defaults");
    record.take("extra", extra);
    Items saved_groups(reader, record.require("param_groups"));
    for (std::size_t i = 0; i < saved_groups.size(); ++i) {
      RecordReader fields(reader, saved_groups[i], "a parameter group");
      Group& group = groups.emplace_back(Group{{}, fields.require("options")});
      Items parameters(reader, fields.require("params"));
      for (std::size_t j = 0; j < parameters.size(); ++j) {
        if (parameters[j].tag != Tag::tensor) reader.fail_found("a parameter", parameters[j]);
        group.parameters.push_back(parameters[j]);
      }
    }
    const Entries entries(reader, record.require("state"), "an optimizer's state");
    for (u32 i = 0; i < entries.size(); ++i)
      states.emplace(entries.key(i).identity(), entries.value(i));
  }

  /// Null if the parameter has no state yet.
  std::unique_ptr<OptimizerParamState> state(Reader& reader, const Algorithm& kind,
                                             Value parameter) const {
    const auto found = states.find(parameter.identity());
    const Walk::Step step(reader, "state");
    return found == states.end() ? nullptr : kind.read_state(reader, found->second);
  }
};

inline std::unique_ptr<Optimizer> read_optimizer(Reader& reader, Value value) {
  const SavedOptimizer saved(reader, value);
  const std::string_view name = reader.graph().type_name(reader.graph().nodes[value.word]);
  const auto algorithm = std::ranges::find(algorithms(), name, &Algorithm::name);
  if (algorithm == algorithms().end()) {
    reader.fail(
        ErrorKind::unsupported,
        {"the optimizer '", name, "' cannot be rebuilt; build it and call sealift::restore"});
  }
  // The constructors would merge each group's options with the defaults, so they get none.
  std::unique_ptr<Optimizer> optimizer = algorithm->make();
  Fields::read(reader, saved.defaults, name, nullptr,
               [&](Fields& fields) { algorithm->describe_options(fields, optimizer->defaults()); });
  optimizer->param_groups().clear();
  auto& modules = reader.state<ModuleReader>();
  for (const SavedOptimizer::Group& group : saved.groups) {
    std::vector<at::Tensor> parameters;
    for (const Value parameter : group.parameters) {
      parameters.push_back(modules.tensor(parameter));
      if (modules.is_detached_from_its_module(parameter)) {
        reader.fail(ErrorKind::mismatch,
                    {"the optimizer would not move its model, which is not being loaded with it; "
                     "load both in one call, or build the optimizer and call sealift::restore"});
      }
      const c10::InferenceMode mode(inference_mode_for(parameters.back()));
      if (auto state = saved.state(reader, *algorithm, parameter)) {
        optimizer->state()[parameters.back().unsafeGetTensorImpl()] = std::move(state);
      }
    }
    optimizer->param_groups().emplace_back(std::move(parameters),
                                           algorithm->read_options(reader, group.options));
  }
  read_extra_state(reader, saved.extra, *optimizer, nullptr);
  return optimizer;
}

inline void restore_optimizer(Reader& reader, Value value, Optimizer& target);

template <std::derived_from<Optimizer> T>
struct Adapter<T> {
  using Root = Optimizer;
  static constexpr bool has_default = false;
  static constexpr bool required = true;

  static Value write(Writer& writer, const T& optimizer) {
    return write_optimizer(writer, optimizer);
  }
  static std::unique_ptr<Optimizer> make(Reader& reader, Value value) {
    return read_optimizer(reader, value);
  }
  static T read(Reader& reader, Value value) {
    return std::move(*reader.read<std::unique_ptr<T>>(value));
  }
  static void restore(Reader& reader, Value value, T& target) {
    restore_optimizer(reader, value, target);
  }
};

}  // namespace sealift::core
