#pragma once

#include <sealift/registry/torch/module_registration.hpp>

namespace sealift::core {

class ModuleWriter final : public Walk::State {
 public:
  explicit ModuleWriter(Writer& writer)
      : writer_(writer),
        builder_(writer.builder()),
        types_(writer.state<ModuleTypes>()),
        tensors_(writer.state<TensorWriter>()) {}

  Value write(const Module& module) {
    if (const Written* known = written_.find(&module)) return known->value;
    const ModuleRegistration* type = types_.of(module);
    const OwnTensors own(module, type);
    RecordWriter record(writer_);
    written_.add(&module, {record.value(), module.weak_from_this().lock()});
    if (type) {
      const Walk::Step step(writer_, "config");
      record.add_value("config", type->write_config(writer_, module));
    }
    record.add("training", module.is_training());
    add_tensors(record, "parameters", own.parameters, TensorEntry::parameter);
    add_tensors(record, "buffers", own.buffers, 0);
    add_tensors(record, "shadowed", own.shadowed, TensorEntry::parameter);
    add_children(record, module);
    if (const Value extra = write_extra_state(writer_, module); extra.tag != Tag::none) {
      record.add_value("extra", extra);
    }
    return record.close(type ? type->name : demangle(typeid(module)), 1, Kind::module);
  }

 private:
  struct Written {
    Value value;
    std::shared_ptr<const Module> module;  ///< Keeps a temporary's address from being reused.
  };

  void add_tensors(RecordWriter& record, std::string_view field, const OwnTensors::Named& named,
                   u32 flags) {
    if (named.empty()) return;
    const auto dict = builder_.open();
    for (const auto& [name, tensor] : named) {
      const Walk::Step step(writer_, name);
      builder_.push({Tag::string, builder_.intern(name)});
      const Value value = tensors_.write(tensor);
      builder_.tensor(value.index()).flags |= flags;
      builder_.push(value);
    }
    record.add_value(field, builder_.close(dict, Kind::dict));
  }

  void add_children(RecordWriter& record, const Module& module) {
    const auto children = children_of(module);
    if (children.empty()) return;
    const auto dict = builder_.open();
    for (const auto& [name, child] : children) {
      const Walk::Step step(writer_, name);
      builder_.push({Tag::string, builder_.intern(name)});
      builder_.push(child ? write(*child) : Value{});
    }
    record.add_value("modules", builder_.close(dict, Kind::dict));
  }

  Writer& writer_;
  Builder& builder_;
  ModuleTypes& types_;
  TensorWriter& tensors_;
  Memo<Written> written_;
};

inline Value write_module(Writer& writer, const Module& module) {
  return writer.state<ModuleWriter>().write(module);
}

inline Value Adapter<at::Tensor>::write(Writer& writer, const at::Tensor& tensor) {
  return writer.state<TensorWriter>().write(tensor);
}

}  // namespace sealift::core
