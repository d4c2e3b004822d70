// torch's devices: where a message's tensors go, and which the pipeline can reach by itself.
#pragma once

#include <sealift/device/cuda_device.hpp>
#include <sealift/device/placement.hpp>
#include <set>

#include "python.hpp"

namespace sealift::python {

/// `count` and `current` are Python functions of a device type.
inline Machine machine_of(nb::object count, nb::object current) {
  const auto wrap = [](nb::object function) {
    return [function = std::move(function)](const std::string& type) {
      return nb::cast<int>(function(type.c_str()));
    };
  };
  return {wrap(std::move(count)), wrap(std::move(current))};
}

/// Where a tensor's or a storage's memory is, on whichever device.
inline std::byte* memory_of(nb::handle owner) {
  const u64 address = to_u64(call_method(owner, SEALIFT_NAME("data_ptr")));
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

/// The CUDA devices whose memory is about to be handed to the pipeline.
class Accelerators {
 public:
  /// Null for the CPU, and for a device that needs torch's own copy.
  Device* reach(const DeviceName& name) {
    if (name.type != "cuda") return nullptr;
    if (!runtime_) runtime_ = runtime_of(std::string(view(helpers().attr("CUDA_LIBRARY"))));
    if (!runtime_) return nullptr;
    used_.insert(name.index);
    return &runtime_->device(name.index);
  }

  void wait_for_current_streams() {
    for (const int ordinal : std::exchange(used_, {}))
      helpers().attr("wait_for_current_stream")(ordinal);
  }

  static nb::object helpers() { return nb::module_::import_("sealift._torch.devices"); }

 private:
  static CudaRuntime* runtime_of(const std::string& library) {
    static std::map<std::string, CudaRuntime*> known;  // The GIL guards it.
    const auto [found, is_new] = known.try_emplace(library);
    if (is_new) found->second = CudaRuntime::used_by(library.c_str());
    return found->second;
  }

  CudaRuntime* runtime_ = nullptr;
  std::set<int> used_;
};

}  // namespace sealift::python
