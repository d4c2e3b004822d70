#pragma once

#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <sealift/registry/torch/tensor_reader.hpp>

namespace sealift::core {

/// While one lives, constructing a module on this thread draws nothing from the default generators,
/// and skips the random fill of its parameters. That fill takes ten times as long as loading the
/// values that replace it.
///
/// It intercepts operators through the dispatch key that torch reserves for deferred
/// initialization.
class QuietInit : Pinned {
 public:
  QuietInit() : outer_(std::exchange(current(), this)) {
    [[maybe_unused]] static const bool installed = install();
  }
  ~QuietInit() { current() = outer_; }

 private:
  static constexpr c10::DispatchKey key = c10::DispatchKey::DeferredInit;

  [[gnu::visibility("default")]] static QuietInit*& current() {
    thread_local QuietInit* innermost = nullptr;
    return innermost;
  }

  static bool install() {
    // Another shared library with sealift in it may have been first.
    if (c10::Dispatcher::singleton().hasBackendFallbackForDispatchKey(key)) return false;
    static auto* const library = new torch::Library(torch::Library::IMPL, "_", key, "sealift", 0);
    library->fallback(torch::CppFunction::makeFromBoxedFunction<&intercept>());
    return true;
  }

  static void intercept(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                        c10::Stack* stack) {
    const std::vector<c10::Argument>& parameters = op.schema().arguments();
    const auto arguments = std::span(*stack).last(parameters.size());
    const auto tensor = std::ranges::find_if(arguments, &c10::IValue::isTensor);
    for (std::size_t i = 0; i < arguments.size() && tensor != arguments.end(); ++i) {
      if (!arguments[i].isNone() || parameters[i].name() != "generator") continue;
      const at::Tensor& self = tensor->toTensor();
      const std::string& name = op.schema().name();
      if (self.requires_grad() && self.is_leaf() &&
          (name == "aten::uniform_" || name == "aten::normal_")) {
        clear(self);
        return stack->resize(stack->size() - arguments.size() + 1);  // `self` is the result.
      }
      if (current() && !self.is_meta()) arguments[i] = current()->generator(self.device());
    }
    op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, key), stack);
  }

  /// Zeros, so that a constructor that reads its parameters sees no stale memory. Fresh pages are
  /// zero for free.
  static void clear(const at::Tensor& tensor) {
    const c10::Storage& storage = tensor.storage();
    if (!tensor.is_cpu() || tensor.nbytes() != storage.nbytes() || !storage.resizable() ||
        tensor.nbytes() < large_buffer) {
      tensor.detach().zero_();
      return;
    }
    const std::size_t size = round_up(storage.nbytes(), system::page_size());
    storage.set_data_ptr_noswap(data_pointer(own(system::map_pages(size), size)));
  }

  /// A copy of the device's default generator: the numbers are the same, and so is a seeded result.
  at::Generator generator(c10::Device device) {
    for (const at::Generator& copy : copies_) {
      if (copy.device() == device) return copy;
    }
    at::Generator shared = at::globalContext().defaultGenerator(device);
    const std::scoped_lock lock(shared.mutex());
    return copies_.emplace_back(shared.clone());
  }

  QuietInit* outer_;
  std::vector<at::Generator> copies_;
  c10::impl::IncludeDispatchKeyGuard intercepting_{key};
};

}  // namespace sealift::core
