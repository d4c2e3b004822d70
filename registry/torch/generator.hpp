#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/Generator.h>

#include <mutex>
#include <sealift/registry/torch/adapters.hpp>
#include <sealift/registry/torch/values.hpp>

namespace sealift::core {

/// A generator is a handle, so restoring a copy of the default one restores the default one.
template <>
struct Adapter<at::Generator> {
  static constexpr bool required = true;

  static Value write(Writer& writer, at::Generator generator) {
    if (!generator.defined()) return {};
    const std::scoped_lock lock(generator.mutex());
    RecordWriter record(writer);
    record.add("device", generator.device());
    record.add("state", generator.get_state());
    return record.close("torch.Generator");
  }

  static at::Generator read(Reader& reader, Value value) {
    if (value.tag == Tag::none) return {};
    RecordReader record(reader, value, "a generator");
    const auto device = record.read<c10::Device>("device");
    const auto state = record.read<at::Tensor>("state");
    return with_torch(reader, [&] {
      at::Generator generator = at::globalContext().defaultGenerator(device).clone();
      generator.set_state(state);
      return generator;
    });
  }

  static void restore(Reader& reader, Value value, at::Generator& target) {
    auto& restorer = reader.state<Restorer>();
    if (!target.defined()) return restorer.replace(value, target);
    if (value.tag == Tag::none) return restorer.refuse_to_erase(value);
    if (restorer.phase == Restorer::Phase::match) return;
    RecordReader record(reader, value, "a generator");
    const auto device = record.read<c10::Device>("device");
    if (device.type() != target.device().type()) {
      return restorer.mismatch(
          {"is for ", target.device().str(), ", but the message has one for ", device.str()});
    }
    const auto state = record.read<at::Tensor>("state");
    const std::scoped_lock lock(target.mutex());
    at::Generator changed = restorer.phase == Restorer::Phase::apply ? target : target.clone();
    with_torch(reader, [&] { changed.set_state(state); });
  }
};

}  // namespace sealift::core
