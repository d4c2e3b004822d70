// A stand-in for the CUDA runtime, whose queued work happens as late as it may: when its stream is
// synchronized. The host cannot touch its devices' memory, and fresh memory holds garbage.
#pragma once

#include <cstddef>

// NOLINTBEGIN: CUDA's names and types.
extern "C" {

enum cudaError_t { cudaSuccess, cudaErrorInvalidValue, cudaErrorMemoryAllocation, cudaErrorNoDevice = 100 };
enum cudaMemcpyKind { cudaMemcpyDefault = 4 };
using cudaStream_t = struct LateStream*;
#define cudaStreamPerThread (reinterpret_cast<cudaStream_t>(2))
constexpr unsigned cudaHostAllocPortable = 1;
constexpr unsigned cudaStreamNonBlocking = 1;

cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaGetDevice(int* ordinal);
cudaError_t cudaSetDevice(int ordinal);
cudaError_t cudaMalloc(void** memory, std::size_t size);
cudaError_t cudaFree(void* memory);
cudaError_t cudaHostAlloc(void** memory, std::size_t size, unsigned flags);
cudaError_t cudaFreeHost(void* memory);
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaDeviceSynchronize();
cudaError_t cudaMemcpy(void* to, const void* from, std::size_t size, cudaMemcpyKind kind);
cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t size, cudaMemcpyKind kind, cudaStream_t stream);
cudaError_t cudaMemsetAsync(void* to, int byte, std::size_t size, cudaStream_t stream);
cudaError_t cudaLaunchHostFunc(cudaStream_t stream, void (*function)(void*), void* argument);
cudaError_t cudaGetLastError();
const char* cudaGetErrorString(cudaError_t status);

#define LATE_CUDA 1

/// What tests set, and what they can see. Use it only while no other thread calls the runtime.
struct LateCuda {
  long device_count = 2;
  long calls_until_failure = -1;
  long device_capacity = 1L << 40;
  long calls = 0;
  long copies = 0;
  long waits = 0;
  long unfinished = 0;
  long most_unfinished_streams = 0;
  long device_bytes = 0;
  long pinned_bytes = 0;
  long contexts = 0;  ///< A bit for each device that has been initialized.
};
LateCuda* late_cuda();
}
// NOLINTEND
