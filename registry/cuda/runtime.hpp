// The CUDA runtime that the program links.
#pragma once

#include <cuda_runtime_api.h>

#include <sealift/base/memory.hpp>
#include <sealift/device/cuda_device.hpp>
#include <sealift/device/placement.hpp>

namespace sealift::core {

static_assert(CudaFunctions::host_alloc_portable == cudaHostAllocPortable &&
              CudaFunctions::stream_non_blocking == cudaStreamNonBlocking &&
              CudaFunctions::memcpy_default == cudaMemcpyDefault &&
              CudaFunctions::error_memory_allocation == cudaErrorMemoryAllocation);

inline CudaRuntime& linked_cuda() {
  static auto* const runtime = new CudaRuntime({
      [](int ordinal) -> int { return cudaSetDevice(ordinal); },
      [](void** memory, std::size_t size, unsigned flags) -> int {
        return cudaHostAlloc(memory, size, flags);
      },
      [](void* memory) -> int { return cudaFreeHost(memory); },
      [](void** stream, unsigned flags) -> int {
        cudaStream_t made = nullptr;
        const int status = cudaStreamCreateWithFlags(&made, flags);
        *stream = made;
        return status;
      },
      [](void* stream) -> int { return cudaStreamDestroy(static_cast<cudaStream_t>(stream)); },
      [](void* stream) -> int { return cudaStreamSynchronize(static_cast<cudaStream_t>(stream)); },
      [](void* to, const void* from, std::size_t size, int kind, void* stream) -> int {
        return cudaMemcpyAsync(to, from, size, static_cast<cudaMemcpyKind>(kind),
                               static_cast<cudaStream_t>(stream));
      },
      []() -> int { return cudaGetLastError(); },
      [](int status) { return cudaGetErrorString(static_cast<cudaError_t>(status)); },
  });
  return *runtime;
}

inline void check_cuda(cudaError_t status, const char* doing, int ordinal) {
  linked_cuda().functions.check(status, doing, ordinal);
}

/// Without a GPU or a driver, there are no devices; that is not an error.
inline Machine cuda_machine() {
  const auto count = [](const std::string& type) {
    int found = 0;
    if (type != "cuda" || cudaGetDeviceCount(&found) == cudaSuccess) return found;
    cudaGetLastError();
    return 0;
  };
  const auto current = [](const std::string& /*type*/) {
    int ordinal = 0;
    check_cuda(cudaGetDevice(&ordinal), "finding the current device, by default", 0);
    return ordinal;
  };
  return {count, current};
}

/// Makes one call with a device current, and then gives the caller its own device back.
inline void call_on(int ordinal, const char* doing, FunctionRef<cudaError_t()> call) {
  int before = 0;
  check_cuda(cudaGetDevice(&before), "selecting", ordinal);
  if (before != ordinal) check_cuda(cudaSetDevice(ordinal), "selecting", ordinal);
  const cudaError_t status = call();
  if (before != ordinal) check_cuda(cudaSetDevice(before), "selecting", before);
  check_cuda(status, doing, ordinal);
}

inline Block allocate_on_cuda(int ordinal, std::size_t size) {
  Block block;
  call_on(ordinal, "allocating memory on", [&] {
    void* memory = nullptr;
    const cudaError_t status = cudaMalloc(&memory, size);
    if (status == cudaSuccess)
      block = {static_cast<std::byte*>(memory), std::shared_ptr<void>(memory, cudaFree)};
    return status;
  });
  return block;
}

}  // namespace sealift::core
