#pragma once

#include <algorithm>
#include <sealift/registry/torch/tensor_reader.hpp>

namespace sealift::core {

/// Pairs saved tensors with live ones during the match, and overwrites those once all is checked.
class TensorRestorer final : public Walk::State {
 public:
  /// What a tensor takes from the message besides its values.
  enum class Autograd : u8 { nothing, grad, grad_and_requires_grad };

  explicit TensorRestorer(Reader& reader)
      : reader_(reader),
        restorer_(reader.state<Restorer>()),
        tensors_(reader.state<TensorReader>()) {}

  /// Plans to restore `target`, or reports why it can't be. `name` is relative to the walk's place.
  SEALIFT_OUTLINE void match(Value value, const at::Tensor& target, std::string_view name,
                             Autograd autograd) {
    const TensorEntry& saved = tensors_.entry(value);
    if (!fits(saved, target, name)) return;
    if (is_paired(value, target)) return;
    const Pair* twin = find_twin(target);
    if (twin && twin->value != value &&
        !same_bits(tensors_.values_on_host(saved),
                   tensors_.values_on_host(tensors_.entry(twin->value)))) {
      return restorer_.mismatch({"shares its memory with another tensor, but the message has "
                                 "different values for them"},
                                name);
    }
    if (!tensors_.find(value)) tensors_.bind(value, target);
    if (source_of(target)) return;
    sources_.add(target.unsafeGetTensorImpl(), value);
    if (is_plain(target) && !twin) first_at_.add(target.const_data_ptr(), pairs_.size());
    pairs_.push_back({value, target, autograd, {}, {}});
  }

  /// The saved tensor that `target` is restored from, or null.
  const Value* source_of(const at::Tensor& target) {
    return sources_.find(target.unsafeGetTensorImpl());
  }

  bool is_paired(Value value, const at::Tensor& target) {
    const Value* source = source_of(target);
    return source && *source == value;
  }

  /// Lets a saved tensor that would be loaded afresh take the place of `old`, which is about to be
  /// dropped, if nothing else refers to that.
  void recycle(Value value, const at::Tensor& old) {
    if (value.tag != Tag::tensor || tensors_.find(value)) return;
    const TensorEntry& saved = tensors_.entry(value);
    if (saved.flags == 0 && saved.extras == no_index && tensors_.can_reuse(saved, old) &&
        old.use_count() == 1 && !old.requires_grad() && !old.is_inference()) {
      match(value, old, {}, Autograd::nothing);
    }
  }

  /// Plans to set a module's mode. That comes before the values, since train() may change those.
  void set_mode(Module& module, bool training) {
    modes_.emplace_back(std::shared_ptr<Module>(module.weak_from_this().lock(), &module), training);
  }

  void advance() override { restorer_.phase == Restorer::Phase::check ? stage() : commit(); }

  /// Carries out what has been planned since the last call. A describe() may name a local tensor,
  /// or another one, in the last walk only.
  void commit() {
    stage();
    keep_borrowed_values();
    for (const auto& [module, training] : std::exchange(modes_, {})) {
      if (module->is_training() != training) module->train(training);
    }
    overwrite(std::span(pairs_).subspan(std::exchange(committed_, pairs_.size())));
  }

  /// The values as contiguous bytes, so that NaNs compare by their bits.
  static at::Tensor bits(const at::Tensor& tensor) {
    const at::Tensor dense =
        tensor.layout() == c10::kStrided ? tensor.detach() : tensor.detach().to_dense();
    return dense.cpu()
        .resolve_conj()
        .resolve_neg()
        .reshape(-1)
        .clone(at::MemoryFormat::Contiguous)
        .view(c10::kByte);
  }

 private:
  struct Pair {
    Value value;
    at::Tensor target;
    Autograd autograd;
    at::Tensor staged;  ///< Of a composite tensor, whose assembly can fail.
    at::Tensor grad;
  };

  static bool same_bits(const at::Tensor& a, const at::Tensor& b) { return bits(a).equal(bits(b)); }

  static bool is_composite(const at::Tensor& tensor) {
    return tensor.layout() != c10::kStrided || tensor.is_quantized() || tensor.is_nested();
  }
  static bool is_plain(const at::Tensor& tensor) {
    return !is_composite(tensor) && !tensor.is_meta() && tensor.numel() != 0;
  }

  /// An earlier pair whose target is the same view of the same memory.
  const Pair* find_twin(const at::Tensor& target) {
    const std::size_t* i = is_plain(target) ? first_at_.find(target.const_data_ptr()) : nullptr;
    if (!i) return nullptr;
    const at::Tensor& other = pairs_[*i].target;
    const bool same = other.sizes() == target.sizes() && other.strides() == target.strides() &&
                      other.dtype() == target.dtype() && other.is_conj() == target.is_conj() &&
                      other.is_neg() == target.is_neg();
    return same ? &pairs_[*i] : nullptr;
  }

  bool fits(const TensorEntry& saved, const at::Tensor& target, std::string_view name) {
    const auto refuse = [&](Pieces why) {
      restorer_.mismatch(why, name);
      return false;
    };
    const c10::IntArrayRef shape = tensors_.shape(saved);
    if (!target.is_nested() && target.sizes() != shape) {
      return refuse(
          {"has shape ", c10::str(target.sizes()), ", but the message has ", c10::str(shape)});
    }
    if (target.scalar_type() != tensors_.dtype(saved)) {
      return refuse({"has dtype ", dtype_name(target.scalar_type()), ", but the message has ",
                     dtype_name(tensors_.dtype(saved))});
    }
    if (is_composite(target) != ((saved.flags & TensorEntry::composite) != 0) ||
        (is_composite(target) && !has_same_layout(tensors_.values_on_host(saved), target))) {
      return refuse({"has another layout than in the message"});
    }
    if (target.is_meta() != ((saved.flags & TensorEntry::meta) != 0)) {
      return refuse({target.is_meta() ? "is on the meta device" : "has no values in the message"});
    }
    if (target.is_inference() && !c10::InferenceMode::is_enabled()) {
      return refuse({"is an inference tensor, which can change only in inference mode"});
    }
    if (!is_plain(target)) return true;
    for (std::size_t i = 0; i < shape.size(); ++i) {
      if (shape[i] > 1 && target.strides()[i] == 0 && tensors_.strides(saved)[i] != 0) {
        return refuse({"is expanded, so it cannot hold the message's values"});
      }
    }
    if (at::detail::computeStorageNbytes(shape, target.strides(), saved.item_size,
                                         static_cast<std::size_t>(target.storage_offset())) >
        target.storage().nbytes()) {
      return refuse({"has a storage that was freed or shrunk"});
    }
    return true;
  }

  static bool has_same_layout(const at::Tensor& a, const at::Tensor& b) {
    return a.layout() == b.layout() && a.is_nested() == b.is_nested();
  }

  void stage() {
    for (; staged_ < pairs_.size(); ++staged_) {
      Pair pair = pairs_[staged_];  // A copy, since recycle() adds pairs.
      const TensorEntry& saved = tensors_.entry(pair.value);
      const c10::InferenceMode mode(inference_mode_for(pair.target));
      const TensorReader::Destination beside_it(tensors_, pair.target.device());
      if (is_composite(pair.target)) pair.staged = tensors_.values(saved).to(pair.target.device());
      if (pair.autograd != Autograd::nothing) {
        if (pair.target.is_leaf()) recycle(tensors_.saved_grad(saved), pair.target.grad());
        pair.grad = tensors_.grad(saved);
      }
      if (pair.grad.defined()) pair.grad = pair.grad.to(pair.target.device());
      if (takes_requires_grad(pair) && (saved.flags & TensorEntry::requires_grad) != 0 &&
          !pair.target.is_floating_point() && !pair.target.is_complex()) {
        reader_.fail(ErrorKind::damaged, {"a tensor of integers claims to require a gradient"});
      }
      pairs_[staged_] = std::move(pair);
    }
  }

  static bool takes_requires_grad(const Pair& pair) {
    return pair.autograd == Autograd::grad_and_requires_grad && pair.target.is_leaf();
  }

  /// Frames may borrow the very memory that is about to be overwritten. Such buffers are read
  /// first.
  void keep_borrowed_values() {
    std::vector<std::pair<std::uintptr_t, std::uintptr_t>> spans;
    for (const Pair& pair : std::span(pairs_).subspan(committed_)) {
      if (!is_plain(pair.target) || !pair.target.is_cpu()) continue;
      const auto begin = reinterpret_cast<std::uintptr_t>(pair.target.storage().data());
      spans.emplace_back(begin, begin + pair.target.storage().nbytes());
    }
    std::ranges::sort(spans);
    for (std::size_t i = 1; i < spans.size(); ++i) {
      spans[i].second = std::max(spans[i].second, spans[i - 1].second);
    }
    for (const Pair& pair : std::span(pairs_).subspan(committed_)) {
      const TensorEntry& saved = tensors_.entry(pair.value);
      if (saved.buffer == no_index) continue;
      const auto begin =
          reinterpret_cast<std::uintptr_t>(reader_.decoder().source_address(saved.buffer));
      const std::uintptr_t end = begin + reader_.graph().buffers[saved.buffer].size;
      const auto after = std::ranges::lower_bound(spans, std::pair(end, std::uintptr_t{0}));
      // The reader keeps a buffer that it has made a tensor of.
      if (begin != 0 && after != spans.begin() && std::prev(after)->second > begin)
        tensors_.values_on_host(saved);
    }
  }

  void overwrite(std::span<const Pair> pairs) {
    const at::NoGradGuard no_grad;
    Table<Decoder::Request> direct;
    std::vector<const Pair*> copied;
    Seen filled;
    for (const Pair& pair : pairs) {
      const TensorEntry& saved = tensors_.entry(pair.value);
      if (pair.staged.defined()) pair.target.set_data(pair.staged);
      if (!is_plain(pair.target)) continue;
      if (tensors_.is_direct(saved, pair.target) && filled.add(pair.target.const_data_ptr())) {
        direct.push_back(tensors_.request(saved.buffer, pair.target.storage()));
        if (!pair.target.is_inference()) pair.target.unsafeGetTensorImpl()->bump_version();
      } else {
        copied.push_back(&pair);
      }
    }
    tensors_.read(direct);
    copy(copied);
    for (const Pair& pair : pairs) {
      if (takes_requires_grad(pair)) {
        pair.target.set_requires_grad(
            (tensors_.entry(pair.value).flags & TensorEntry::requires_grad) != 0);
      }
      if (pair.autograd != Autograd::nothing && pair.target.is_leaf())
        pair.target.mutable_grad() = pair.grad;
    }
  }

  /// Goes through torch's copy, with one buffer in memory at a time.
  void copy(std::vector<const Pair*>& pairs) {
    const auto buffer_of = [&](const Pair* pair) { return tensors_.entry(pair->value).buffer; };
    std::ranges::stable_sort(pairs, {}, buffer_of);
    for (auto next = pairs.begin(); next != pairs.end();) {
      const u32 buffer = buffer_of(*next);
      const bool in_use = tensors_.has_storage(buffer);
      for (; next != pairs.end() && buffer_of(*next) == buffer; ++next) {
        at::Tensor from = tensors_.values_on_host(tensors_.entry((*next)->value));
        at::Tensor to = (*next)->target.detach();
        for (i64 i = 0; i < to.dim(); ++i) {
          if (to.stride(i) != 0) continue;  // copy_ refuses an expanded target.
          from = from.narrow(i, 0, 1);
          to = to.narrow(i, 0, 1);
        }
        to.copy_(from);
      }
      if (!in_use) tensors_.release(buffer);
    }
  }

  Reader& reader_;
  Restorer& restorer_;
  TensorReader& tensors_;
  std::vector<Pair> pairs_;
  std::size_t staged_ = 0;
  std::size_t committed_ = 0;
  std::vector<std::pair<std::shared_ptr<Module>, bool>> modes_;
  Memo<Value> sources_;
  Memo<std::size_t> first_at_;
};

}  // namespace sealift::core
