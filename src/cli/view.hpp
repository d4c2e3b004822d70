#pragma once

#include "dtypes.hpp"
#include "window.hpp"

namespace sealift::cli {

/// A strided tensor's logical values in row-major order, any range at a time.
class View {
 public:
  /// With an `order`, the view has only those dimensions, outermost first.
  View(const Graph& graph, const TensorEntry& tensor, const std::vector<u32>* order = nullptr)
      : tensor_(tensor), dtype_(graph.string(tensor.dtype)) {
    for (std::size_t i = 0; i < (order ? order->size() : tensor.rank); ++i) {
      const std::size_t dim = order ? (*order)[i] : i;
      const auto size = static_cast<u64>(graph.shape(tensor)[dim]);
      const u64 step = static_cast<u64>(graph.strides(tensor)[dim]) * item_size();
      count_ *= size;
      if (size == 1) continue;
      if (!axes_.empty() && axes_.back().step == size * step) {
        axes_.back() = {axes_.back().size * size, step, 0};
      } else {
        axes_.push_back({size, step, 0});
      }
    }
    if (axes_.size() == 1 && axes_[0].step == item_size()) axes_.clear();
  }

  /// A buffer, as bytes.
  View(const Graph& graph, u32 buffer)
      : tensor_{0, buffer, 0, 0, no_index, 0, 1, 0}, count_(graph.buffers[buffer].size) {}

  u64 count() const { return count_; }
  u64 item_size() const { return tensor_.item_size; }
  const Dtype* dtype() const { return find_dtype(dtype_, item_size()); }

  /// How many items to ask for at a time, if `bytes` would suit the caller. A range of a transposed
  /// tensor is spread over all its chunks, so there it is far more, and whole rows.
  u64 piece(u64 bytes) const {
    const u64 most = (axes_.empty() ? bytes : u64{32} << 20) / item_size();
    u64 row = 1;
    for (auto i = axes_.size(); count_ != 0 && i-- > 0 && axes_[i].size <= most / row;)
      row *= axes_[i].size;
    return most / row * row;
  }

  void read(Window& window, u64 first, u64 count, std::byte* out) const {
    if (axes_.empty()) {
      window.copy(tensor_.buffer, tensor_.offset + first * item_size(), {out, count * item_size()});
    }
    for (u64 done = 0; !axes_.empty() && done < count;)
      done += read_box(window, first + done, count - done, out + done * item_size());
    if ((tensor_.flags & (TensorEntry::conjugate | TensorEntry::negative)) != 0)
      apply_signs(out, count);
  }

 private:
  struct Axis {
    u64 size;
    u64 step;
    u64 out_step;
  };

  /// Reads the largest box that starts at item `first`, and returns its number of items. It goes in
  /// the order of the stored bytes, so that each chunk is read once.
  u64 read_box(Window& window, u64 first, u64 most, std::byte* out) const {
    std::vector<Axis> box;
    u64 offset = tensor_.offset;
    u64 items = 1;
    bool is_growing = true;
    for (auto i = axes_.size(); i-- > 0; first /= axes_[i].size) {
      const u64 index = first % axes_[i].size;
      offset += index * axes_[i].step;
      if (!is_growing) continue;
      box.push_back(
          {std::min(axes_[i].size - index, most / items), axes_[i].step, items * item_size()});
      items *= box.back().size;
      is_growing = box.back().size == axes_[i].size;
    }
    std::ranges::sort(box, std::greater(), &Axis::step);
    read_axes(window, {box.data(), box.size()}, offset, out);
    return items;
  }

  void read_axes(Window& window, Rows<Axis> axes, u64 offset, std::byte* out) const {
    const Axis axis = axes.front();
    for (u64 i = 0; i < axis.size;) {
      const u64 at = offset + i * axis.step;
      std::byte* const to = out + i * axis.out_step;
      if (const u64 rows = axes.size() == 2 ? read_band(window, axes, axis.size - i, at, to) : 0) {
        i += rows;
      } else if (axes.size() > 1) {
        read_axes(window, axes.from(1), at, to);
        ++i;
      } else if (const ByteSpan held = window.at(tensor_.buffer, at); held.size() < item_size()) {
        window.copy(tensor_.buffer, at, {to, item_size()});
        ++i;
      } else {
        const u64 in_chunk =
            axis.step == 0 ? axis.size : (held.size() - item_size()) / axis.step + 1;
        const u64 count = std::min(axis.size - i, in_chunk);
        copy_items(to, held.data(), {count, axis.step, axis.out_step});
        i += count;
      }
    }
  }

  /// Transposes up to `most` rows that lie in one chunk together, which fills the output's cache
  /// lines whole. Returns their number, maybe 0.
  u64 read_band(Window& window, Rows<Axis> axes, u64 most, u64 offset, std::byte* out) const {
    const Axis rows = axes[0];
    const Axis columns = axes[1];
    if (rows.step == 0 || rows.out_step > columns.out_step) return 0;
    const ByteSpan held = window.at(tensor_.buffer, offset);
    const u64 row_size = (columns.size - 1) * columns.step + item_size();
    if (held.size() < row_size) return 0;
    const u64 count = std::min({most, (held.size() - row_size) / rows.step + 1, u64{64}});
    for (u64 i = 0; i < columns.size; ++i) {
      copy_items(out + i * columns.out_step, held.data() + i * columns.step,
                 {count, rows.step, rows.out_step});
    }
    return count;
  }

  void copy_items(std::byte* to, const std::byte* from, Axis axis) const {
    const auto copy = [=](auto size) {
      for (u64 i = 0; i < axis.size; ++i)
        std::memcpy(to + i * axis.out_step, from + i * axis.step, size);
    };
    if (item_size() == 1) return copy(std::integral_constant<u64, 1>());
    if (item_size() == 2) return copy(std::integral_constant<u64, 2>());
    if (item_size() == 4) return copy(std::integral_constant<u64, 4>());
    if (item_size() == 8) return copy(std::integral_constant<u64, 8>());
    copy(item_size());
  }

  void apply_signs(std::byte* items, u64 count) const {
    const Dtype* const type = dtype();
    const bool is_complex = type && type->form == Dtype::Form::complex;
    const bool negates = (tensor_.flags & TensorEntry::negative) != 0;
    const bool conjugates = is_complex && (tensor_.flags & TensorEntry::conjugate) != 0;
    if (!negates && !conjugates) return;
    if (!type || (!type->is_integer() && item_size() == 1))
      fail(ErrorKind::unsupported, {"a negated view of ", dtype_, " is not supported"});
    const u64 size = item_size();
    for (std::byte* item = items; item != items + count * size; item += size) {
      if (type->is_integer()) {
        u64 bits = 0;
        std::memcpy(&bits, item, size);
        bits = -bits;
        std::memcpy(item, &bits, size);
        continue;
      }
      if (negates != conjugates) item[size - 1] ^= std::byte{0x80};
      if (negates && is_complex) item[size / 2 - 1] ^= std::byte{0x80};
    }
  }

  TensorEntry tensor_;
  std::string_view dtype_;
  u64 count_ = 1;
  std::vector<Axis> axes_;  ///< Empty if the view is contiguous.
};

}  // namespace sealift::cli
