#include <cuda_runtime_api.h>
#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

struct LateStream {
  std::vector<std::function<void()>> queued;
};

namespace {

/// A device's addresses lead to pages that fault. Its bytes are in the pages after those.
struct Runtime {
  std::mutex mutex;
  LateCuda state;
  std::map<const char*, std::size_t> allocations;
  std::map<void*, std::size_t> pinned;
  std::map<int, LateStream> default_streams;
  long unfinished_streams = 0;
};

Runtime& runtime() {
  static auto* const instance = new Runtime;
  return *instance;
}

thread_local int current = 0;
thread_local cudaError_t last_error = cudaSuccess;

std::size_t paged(std::size_t size) {
  return (size + 65535) / 65536 * 65536;
}

/// Aborts for a range that runs past its allocation.
char* real(const void* address, std::size_t size) {
  const auto* at = static_cast<const char*>(address);
  auto found = runtime().allocations.upper_bound(at);
  if (found == runtime().allocations.begin()) return const_cast<char*>(at);
  const auto [start, allocated] = *--found;
  if (at >= start + paged(allocated)) return const_cast<char*>(at);
  if (at + size > start + allocated) std::abort();
  return const_cast<char*>(at) + paged(allocated);
}

cudaError_t call(const std::function<cudaError_t(LateCuda&)>& body) {
  const std::scoped_lock lock(runtime().mutex);
  LateCuda& state = runtime().state;
  ++state.calls;
  cudaError_t status = state.device_count == 0 ? cudaErrorNoDevice : cudaSuccess;
  if (state.calls_until_failure-- == 0) status = cudaErrorInvalidValue;
  if (status == cudaSuccess) status = body(state);
  if (status != cudaSuccess) last_error = status;
  return status;
}

/// A call that initializes the thread's current device, as most do.
cudaError_t act(const std::function<void(LateCuda&)>& body) {
  return call([&](LateCuda& state) {
    body(state);
    state.contexts |= 1L << current;
    return cudaSuccess;
  });
}

LateStream& queue_of(cudaStream_t stream) {
  return stream ? *stream : runtime().default_streams[current];
}

cudaError_t enqueue(cudaStream_t stream, std::function<void()> work) {
  return act([&](LateCuda& state) {
    if (queue_of(stream).queued.empty()) ++runtime().unfinished_streams;
    state.most_unfinished_streams =
        std::max(state.most_unfinished_streams, runtime().unfinished_streams);
    ++state.unfinished;
    queue_of(stream).queued.push_back(std::move(work));
  });
}

}  // namespace

LateCuda* late_cuda() {
  return &runtime().state;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = static_cast<int>(late_cuda()->device_count);
  return *count == 0 ? last_error = cudaErrorNoDevice : cudaSuccess;
}

cudaError_t cudaGetDevice(int* ordinal) {
  *ordinal = current;
  return call([](LateCuda&) { return cudaSuccess; });
}

cudaError_t cudaSetDevice(int ordinal) {
  if (ordinal < 0 || ordinal >= late_cuda()->device_count)
    return last_error = cudaErrorInvalidValue;
  return act([&](LateCuda&) { current = ordinal; });
}

cudaError_t cudaMalloc(void** memory, std::size_t size) {
  return call([&](LateCuda& state) {
    if (static_cast<long>(size) > state.device_capacity - state.device_bytes)
      return cudaErrorMemoryAllocation;
    state.device_bytes += static_cast<long>(size);
    state.contexts |= 1L << current;
    *memory = ::mmap(nullptr, 2 * paged(size), PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
    auto* start = static_cast<char*>(*memory);
    ::mprotect(start + paged(size), paged(size), PROT_READ | PROT_WRITE);
    std::memset(start + paged(size), 0xCD, size);
    runtime().allocations[start] = size;
    return cudaSuccess;
  });
}

cudaError_t cudaFree(void* memory) {
  const std::scoped_lock lock(runtime().mutex);
  const std::size_t size = runtime().allocations.extract(static_cast<char*>(memory)).mapped();
  runtime().state.device_bytes -= static_cast<long>(size);
  runtime().state.contexts |= 1L << current;
  ::munmap(memory, 2 * paged(size));
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** memory, std::size_t size, unsigned /*flags*/) {
  return act([&](LateCuda& state) {
    *memory = std::memset(std::aligned_alloc(4096, size), 0xCD, size);
    runtime().pinned[*memory] = size;
    state.pinned_bytes += static_cast<long>(size);
  });
}

cudaError_t cudaFreeHost(void* memory) {
  return act([&](LateCuda& state) {
    state.pinned_bytes -= static_cast<long>(runtime().pinned.extract(memory).mapped());
    std::free(memory);
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  return act([&](LateCuda&) { *stream = new LateStream; });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return act([&](LateCuda&) { delete stream; });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const cudaError_t status = act([](LateCuda& state) { ++state.waits; });
  const std::scoped_lock lock(runtime().mutex);
  const auto queued = std::exchange(queue_of(stream).queued, {});
  runtime().state.unfinished -= static_cast<long>(queued.size());
  runtime().unfinished_streams -= queued.empty() ? 0 : 1;
  for (const auto& work : queued) {
    if (status == cudaSuccess) work();
  }
  return status;
}

/// Other streams are not tied to a device here, so they stay late.
cudaError_t cudaDeviceSynchronize() {
  return cudaStreamSynchronize(nullptr);
}

cudaError_t cudaMemcpy(void* to, const void* from, std::size_t size, cudaMemcpyKind /*kind*/) {
  return act([&](LateCuda&) { std::memcpy(real(to, size), real(from, size), size); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t size, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  return enqueue(stream, [=] {
    ++late_cuda()->copies;
    std::memcpy(real(to, size), real(from, size), size);
  });
}

cudaError_t cudaMemsetAsync(void* to, int byte, std::size_t size, cudaStream_t stream) {
  return enqueue(stream, [=] { std::memset(real(to, size), byte, size); });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, void (*function)(void*), void* argument) {
  return enqueue(stream, [=] { function(argument); });
}

cudaError_t cudaGetLastError() {
  return std::exchange(last_error, cudaSuccess);
}

const char* cudaGetErrorString(cudaError_t status) {
  return status == cudaErrorMemoryAllocation ? "out of memory" : "invalid argument";
}
