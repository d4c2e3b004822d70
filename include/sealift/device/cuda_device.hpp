// CUDA devices, through a table of the runtime's functions. <sealift/cuda.hpp> fills the table by
// linking. Beside torch it is filled from the runtime that torch has loaded, so that one build
// serves machines with and without CUDA.
#pragma once

#include <map>
#include <sealift/device/device.hpp>
#include <sealift/io/library.hpp>
#include <sealift/io/system.hpp>

namespace sealift::core {

/// These have had the same signatures since CUDA 5. Errors and flags are ints; a stream is a
/// pointer.
struct CudaFunctions {
  int (*set_device)(int);
  int (*host_alloc)(void**, std::size_t, unsigned);
  int (*free_host)(void*);
  int (*stream_create)(void**, unsigned);
  int (*stream_destroy)(void*);
  int (*stream_synchronize)(void*);
  int (*memcpy_async)(void*, const void*, std::size_t, int, void*);
  int (*get_last_error)();
  const char* (*get_error_string)(int);

  static constexpr unsigned host_alloc_portable = 1;
  static constexpr unsigned stream_non_blocking = 1;
  static constexpr int memcpy_default = 4;
  static constexpr int error_memory_allocation = 2;

  void check(int status, const char* doing, int ordinal) const {
    if (status == 0) return;
    get_last_error();  // Or the program's next check would find this error again.
    fail(status == error_memory_allocation ? ErrorKind::limit : ErrorKind::device,
         {doing, " cuda:", ordinal, " failed: ", get_error_string(status), " (CUDA error ", status,
          ")"});
  }
};

/// Keeps its stages for the next call, since pinning memory takes milliseconds.
class CudaDevice final : public Device {
 public:
  CudaDevice(const CudaFunctions& cuda, int ordinal) : cuda_(cuda), ordinal_(ordinal) {}

  std::unique_ptr<Stage> stage() override {
    check(cuda_.set_device(ordinal_), "selecting");
    auto lease = std::make_unique<Lease>(*this);
    lease->prepare();
    return lease;
  }

 private:
  struct Slot {
    void* memory = nullptr;
    void* stream = nullptr;
  };

  /// Two for each of the default threads.
  static constexpr std::size_t most_spare = 32;

  class Lease final : public Stage {
   public:
    explicit Lease(CudaDevice& device)
        : device_(device), cuda_(device.cuda_), slot_(device.take()) {}

    ~Lease() override {
      // Only a call that has already failed leaves copies unfinished.
      if (busy_ && cuda_.stream_synchronize(slot_.stream) != 0) sound_ = false;
      if (sound_ && device_.keep(slot_)) return;
      if (slot_.stream) cuda_.stream_destroy(slot_.stream);
      if (slot_.memory) cuda_.free_host(slot_.memory);
      cuda_.get_last_error();
    }

    void prepare() {
      if (slot_.memory) return;
      check(cuda_.host_alloc(&slot_.memory, size, CudaFunctions::host_alloc_portable),
            "pinning memory for");
      check(cuda_.stream_create(&slot_.stream, CudaFunctions::stream_non_blocking),
            "making a stream on");
    }

    std::byte* memory() override { return static_cast<std::byte*>(slot_.memory); }

    void copy(void* to, const void* from, std::size_t count) override {
      busy_ = true;
      check(cuda_.memcpy_async(to, from, count, CudaFunctions::memcpy_default, slot_.stream),
            "a copy on");
    }

    void wait() override {
      if (std::exchange(busy_, false)) check(cuda_.stream_synchronize(slot_.stream), "a copy on");
    }

   private:
    void check(int status, const char* doing) {
      sound_ &= status == 0;
      device_.check(status, doing);
    }

    CudaDevice& device_;
    const CudaFunctions& cuda_;
    Slot slot_;
    bool busy_ = false;
    bool sound_ = true;
  };

  void check(int status, const char* doing) const { cuda_.check(status, doing, ordinal_); }

  Slot take() {
    const system::Monitor::Lock lock(monitor_);
    return spare_count_ == 0 ? Slot{} : spare_[--spare_count_];
  }

  bool keep(Slot slot) {
    const system::Monitor::Lock lock(monitor_);
    if (spare_count_ == most_spare) return false;
    spare_[spare_count_++] = slot;
    return true;
  }

  const CudaFunctions& cuda_;
  int ordinal_;
  system::Monitor monitor_;
  Slot spare_[most_spare];
  std::size_t spare_count_ = 0;
};

/// Never destroy one: when static objects are destroyed, the runtime may have shut down.
class CudaRuntime : Pinned {
 public:
  explicit CudaRuntime(CudaFunctions given) : functions(given) {}

  /// The runtime that a loaded library uses, or null.
  static CudaRuntime* used_by(const char* library) {
    const system::LoadedLibrary from(library);
    CudaFunctions found{};
    const bool is_whole = from.find("cudaSetDevice", found.set_device) &&
                          from.find("cudaHostAlloc", found.host_alloc) &&
                          from.find("cudaFreeHost", found.free_host) &&
                          from.find("cudaStreamCreateWithFlags", found.stream_create) &&
                          from.find("cudaStreamDestroy", found.stream_destroy) &&
                          from.find("cudaStreamSynchronize", found.stream_synchronize) &&
                          from.find("cudaMemcpyAsync", found.memcpy_async) &&
                          from.find("cudaGetLastError", found.get_last_error) &&
                          from.find("cudaGetErrorString", found.get_error_string);
    return is_whole ? new CudaRuntime(found) : nullptr;
  }

  Device& device(int ordinal) {
    const system::Monitor::Lock lock(monitor_);
    return devices_.try_emplace(ordinal, functions, ordinal).first->second;
  }

  const CudaFunctions functions;

 private:
  system::Monitor monitor_;
  std::map<int, CudaDevice> devices_;
};

}  // namespace sealift::core
