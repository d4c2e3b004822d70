#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <sealift/registry/torch/tensor_reader.hpp>

namespace sealift::core {

/// While one lives, constructing a module on this thread leaves the default generator as it was,
/// and skips the random fill of its parameters. That fill takes ten times as long as loading the
/// values that replace it.
///
/// After a manual_seed(), other draws must give what they would without sealift, since a
/// constructor may keep them in a tensor that it does not register. So from the first of those
/// nothing is skipped.
///
/// It intercepts operators through the dispatch key that torch reserves for deferred
/// initialization.
class QuietInit : Pinned {
 public:
  QuietInit(Reader& reader, bool may_skip)
      : reader_(reader),
        before_(clone(cpu_generator())),
        may_skip_(may_skip),
        outer_(std::exchange(current(), this)) {
    [[maybe_unused]] static const bool installed = install();
  }

  ~QuietInit() {
    current() = outer_;
    if (!is_seeded()) return;  // Any draws were another thread's.
    at::Generator shared = cpu_generator();
    const std::scoped_lock lock(shared.mutex());
    auto* const to = shared.get<at::CPUGeneratorImpl>();
    auto* const from = before_.get<at::CPUGeneratorImpl>();
    to->set_engine(from->engine());
    to->set_next_float_normal_sample(from->next_float_normal_sample());
    to->set_next_double_normal_sample(from->next_double_normal_sample());
  }

  /// False if a seeded draw followed a skipped fill, and so gave other numbers.
  bool is_faithful() const { return !(has_seeded_draw_ && has_seeded_skip_); }

 private:
  static constexpr c10::DispatchKey key = c10::DispatchKey::DeferredInit;

  [[gnu::visibility("default")]] static QuietInit*& current() {
    thread_local QuietInit* innermost = nullptr;
    return innermost;
  }

  static at::Generator cpu_generator() { return at::detail::getDefaultCPUGenerator(); }

  static at::Generator clone(at::Generator shared) {
    const std::scoped_lock lock(shared.mutex());
    return shared.clone();
  }

  /// Whether the default generator has given nothing since it was seeded, except to this module.
  bool is_seeded() const {
    at::Generator shared = cpu_generator();
    const std::scoped_lock lock(shared.mutex());
    return has_seeded_draw_ || shared.get<at::CPUGeneratorImpl>()->engine().data().next_ == 0;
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
    for (std::size_t i = 0; i < arguments.size() && tensor != arguments.end() && current(); ++i) {
      if (!arguments[i].isNone() || parameters[i].name() != "generator") continue;
      const at::Tensor& self = tensor->toTensor();
      if (current()->skip(op.schema().name(), self)) {
        return stack->resize(stack->size() - arguments.size() + 1);  // `self` is the result.
      }
      if (!self.is_meta()) arguments[i] = current()->generator_for(self);
    }
    const std::string& name = op.schema().name();
    const bool is_factory =
        current() && tensor == arguments.end() && (name == "aten::randn" || name == "aten::rand");
    if (is_factory) current()->in_factory_ = true;
    op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, key), stack);
    if (is_factory) current()->in_factory_ = false;
  }

  bool skip(const std::string& operation, const at::Tensor& self) {
    if (!may_skip_ || (has_seeded_draw_ && is_faithful()) || !self.requires_grad() ||
        !self.is_leaf() || (operation != "aten::uniform_" && operation != "aten::normal_")) {
      return false;
    }
    has_seeded_skip_ = is_seeded();
    clear(self);
    return true;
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

  /// A copy of the device's default generator. A seeded one is used itself, since a copy would miss
  /// a second manual_seed(), and is put back at the end.
  at::Generator generator_for(const at::Tensor& self) {
    if (self.nbytes() >= large_buffer) {
      reader_.state<TensorReader>().make_room();
      // On the heap, the temporary of each `randn(...) * scale` may leave a hole that stays
      // resident.
      if (std::exchange(in_factory_, false)) clear(self);
    }
    has_seeded_draw_ = is_seeded();
    if (has_seeded_draw_ && self.is_cpu()) return cpu_generator();
    for (const at::Generator& copy : copies_) {
      if (copy.device() == self.device()) return copy;
    }
    return copies_.emplace_back(clone(at::globalContext().defaultGenerator(self.device())));
  }

  Reader& reader_;
  at::Generator before_;
  bool may_skip_;
  bool has_seeded_skip_ = false;
  bool has_seeded_draw_ = false;
  bool in_factory_ = false;  ///< The next draw fills a tensor that nothing else has seen.
  QuietInit* outer_;
  std::vector<at::Generator> copies_;
  c10::impl::IncludeDispatchKeyGuard intercepting_{key};
};

}  // namespace sealift::core
