#pragma once

#include <ATen/Context.h>
#include <ATen/core/Generator.h>
#include <ATen/ops/empty.h>

#include <mutex>
#include <sealift/registry/checkpointer.hpp>

namespace sealift {

/// A Checkpointer that also carries torch's default generators: the CPU's, and that of each CUDA
/// device in use.
class TorchCheckpointer final : public Checkpointer {
 public:
  using Checkpointer::Checkpointer;

 private:
  core::RandomStates random_states() const override {
    core::RandomStates states;
    for (const c10::Device device : devices()) {
      if (device.is_cuda() && !at::detail::getCUDAHooks().hasPrimaryContext(device.index()))
        continue;
      at::Generator generator = at::globalContext().defaultGenerator(device);
      const std::scoped_lock lock(generator.mutex());
      states["torch." + device.str()] = to_hex(generator.get_state());
    }
    return states;
  }

  void set_random_states(const core::RandomStates& states) const override {
    for (const c10::Device device : devices()) {
      const auto saved = states.find("torch." + device.str());
      if (saved == states.end()) continue;
      try {
        at::Generator generator = at::globalContext().defaultGenerator(device);
        const std::scoped_lock lock(generator.mutex());
        generator.set_state(from_hex(saved->second));
      } catch (...) {
        core::rethrow_as_error(
            {"the target is restored, but not the generator of ", device.str(), ": "});
      }
    }
  }

  static std::vector<c10::Device> devices() {
    std::vector<c10::Device> all{c10::Device(c10::kCPU)};
    const int count = at::hasCUDA() ? at::detail::getCUDAHooks().deviceCount() : 0;
    for (int i = 0; i < count; ++i) all.emplace_back(c10::kCUDA, static_cast<c10::DeviceIndex>(i));
    return all;
  }

  static std::string to_hex(const at::Tensor& state) {
    std::string digits;
    for (const core::u8 byte : std::span(state.const_data_ptr<core::u8>(), state.nbytes()))
      digits += {"0123456789abcdef"[byte / 16], "0123456789abcdef"[byte % 16]};
    return digits;
  }

  static at::Tensor from_hex(const std::string& digits) {
    at::Tensor state = at::empty({static_cast<std::int64_t>(digits.size() / 2)}, at::kByte);
    const char* next = digits.data();
    for (core::u8& byte : std::span(state.data_ptr<core::u8>(), state.nbytes())) {
      if (std::from_chars(next, next + 2, byte, 16).ptr != next + 2)
        core::fail(ErrorKind::damaged, {"its saved state is not hexadecimal"});
      next += 2;
    }
    return state;
  }
};

}  // namespace sealift
