#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/Generator.h>

#include <mutex>
#include <sealift/registry/torch/adapters.hpp>
#include <sealift/registry/torch/tensor_reader.hpp>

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
    const auto saved = record.read<std::string>("device");
    const auto state = record.read<at::Tensor>("state");
    const c10::Device device = to_torch(reader.state<TorchPlacement>().rules.of_generator(saved));
    return with_torch(reader, [&] {
      // Another type's state cannot be continued, but starts with its seed. On CUDA, XPU and MPS
      // alike, the state ends with the seed and an offset.
      if (DeviceName::parse(saved).type != "cpu" && device.is_cpu()) {
        return at::detail::createCPUGenerator(
            static_cast<u64>(state.narrow(0, -16, 8).clone().view(c10::kLong).item<i64>()));
      }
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
    const auto device = record.read<std::string>("device");
    if (DeviceName::parse(device).type != c10::DeviceTypeName(target.device().type(), true)) {
      return restorer.mismatch(
          {"is for ", target.device().str(), ", but the message has one for ", device});
    }
    const auto state = record.read<at::Tensor>("state");
    const std::scoped_lock lock(target.mutex());
    at::Generator changed = restorer.phase == Restorer::Phase::apply ? target : target.clone();
    with_torch(reader, [&] { changed.set_state(state); });
  }
};

}  // namespace sealift::core
