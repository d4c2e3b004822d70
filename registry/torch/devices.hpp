// LibTorch's devices: which there are, and which of them the pipeline can reach by itself.
#pragma once

#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <sealift/device/cuda_device.hpp>
#include <sealift/device/placement.hpp>
#include <sealift/registry/torch/values.hpp>

namespace sealift::core {

inline c10::Device to_torch(const DeviceName& name) {
  return name.is_cpu() ? c10::Device(c10::kCPU) : c10::Device(name.str());
}

struct TorchPlacement final : Walk::State {
  explicit TorchPlacement(Reader& reader) : rules(reader.devices, {count, current}) {}

  Placement rules;

 private:
  /// Null if this LibTorch was built without that type, or doesn't know it.
  static const c10::impl::DeviceGuardImplInterface* backend(const std::string& type) {
    try {
      const c10::DeviceType known = c10::Device(type).type();
      return c10::impl::hasDeviceGuardImpl(known) ? c10::impl::getDeviceGuardImpl(known) : nullptr;
    } catch (const c10::Error&) {
      return nullptr;
    }
  }
  static int count(const std::string& type) {
    return backend(type) ? backend(type)->deviceCount() : 0;
  }
  static int current(const std::string& type) { return backend(type)->getDevice().index(); }
};

/// The CUDA devices whose memory is about to be handed to the pipeline.
class Accelerators {
 public:
  /// False for ROCm too, whose devices torch also calls CUDA.
  static bool can_reach(c10::Device device) { return device.is_cuda() && runtime(); }

  /// Null for the CPU, and for a device that needs torch's own copy.
  Device* reach(c10::Device device) {
    if (!can_reach(device)) return nullptr;
    if (std::ranges::find(used_, device) == used_.end()) used_.push_back(device);
    return &runtime()->device(device.index());
  }

  void wait_for_current_streams() {
    try {
      for (const c10::Device device : std::exchange(used_, {})) {
        c10::impl::getDeviceGuardImpl(device.type())->getStream(device).synchronize();
      }
    } catch (const c10::Error& error) {
      fail(ErrorKind::device, {std::string_view(error.what_without_backtrace())});
    }
  }

 private:
  static CudaRuntime* runtime() {
    static CudaRuntime* const torchs = CudaRuntime::used_by("libtorch_cuda.so");
    return torchs;
  }

  std::vector<c10::Device> used_;
};

/// A device that is held as a value follows the tensors that were on it.
template <>
struct Adapter<c10::Device> {
  static Value write(Writer& writer, c10::Device device) { return writer.string(device.str()); }
  static c10::Device read(Reader& reader, Value value) {
    const auto saved = reader.read<std::string>(value);
    if (DeviceName::parse(saved).type.empty()) reader.fail_found("a device", value);
    return to_torch(reader.state<TorchPlacement>().rules.of_device(saved));
  }
};

}  // namespace sealift::core
