// The CUDA runtime that the program links.
#pragma once

#include <cuda_runtime_api.h>

#include <sealift/base/memory.hpp>
#include <sealift/device/cuda_device.hpp>
#include <sealift/device/placement.hpp>
#include <sealift/pipeline/crew.hpp>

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

inline int current_cuda_device() {
  int ordinal = 0;
  check_cuda(cudaGetDevice(&ordinal), "finding the current device, by default", 0);
  return ordinal;
}

/// Without a GPU or a driver, there are no devices; that is not an error.
inline Machine cuda_machine() {
  const auto count = [](const std::string& type) {
    int found = 0;
    if (type != "cuda" || cudaGetDeviceCount(&found) == cudaSuccess) return found;
    cudaGetLastError();
    return 0;
  };
  return {count, [](const std::string& /*type*/) { return current_cuda_device(); }};
}

/// Makes one call with a device current. For another device than the caller's it takes a thread,
/// since switching back would create a context on the caller's device, which may never be used.
inline void call_on(int ordinal, const char* doing, FunctionRef<cudaError_t()> call) {
  if (current_cuda_device() == ordinal) return check_cuda(call(), doing, ordinal);
  Crew::run(1, 1, true, [&](Crew& crew) {
    check_cuda(cudaSetDevice(ordinal), "selecting", ordinal);
    for (std::size_t task = 0; crew.next(task);) check_cuda(call(), doing, ordinal);
  });
}

inline void wait_for_stream(int ordinal, cudaStream_t stream) {
  // These handles may mean a stream of the calling thread's own, which no other thread can name.
  const bool is_out_of_reach =
      (stream == nullptr || stream == cudaStreamPerThread) && current_cuda_device() != ordinal;
  call_on(ordinal, "the work queued on", [&] {
    return is_out_of_reach ? cudaDeviceSynchronize() : cudaStreamSynchronize(stream);
  });
}

inline Block allocate_on_cuda(int ordinal, std::size_t size) {
  void* memory = nullptr;
  call_on(ordinal, "allocating memory on", [&] { return cudaMalloc(&memory, size); });
  const auto release = [ordinal](void* allocated) {
    try {
      call_on(ordinal, "freeing memory on", [&] { return cudaFree(std::exchange(allocated, {})); });
    } catch (const std::exception&) {
      if (allocated) cudaFree(allocated);  // Better a stray context than a leak.
    }
  };
  return {static_cast<std::byte*>(memory), std::shared_ptr<void>(memory, release)};
}

}  // namespace sealift::core
