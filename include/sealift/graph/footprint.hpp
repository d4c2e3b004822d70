// Which bytes of a storage a strided view reaches, and how to copy just those.
#pragma once

#include <algorithm>
#include <cstring>
#include <sealift/graph/builder.hpp>
#include <vector>

namespace sealift::core {

/// The bytes that a view reaches, as runs of `run` bytes repeated by nested loops.
struct Footprint {
  struct Loop {
    u64 count;
    u64 step;
    u64 reach;  ///< From the first byte of one repetition to the end of its last run.

    bool visits(u64 offset) const { return offset % step == 0 && offset / step < count; }
    auto operator<=>(const Loop&) const = default;
  };

  u64 begin = 0;
  u64 end = 0;
  u64 run = 0;
  std::vector<Loop> loops;  ///< Innermost first. With none, the view has no gaps.
  bool ordered = true;      ///< The loops visit the runs in order of address, each once.

  /// The view has at least one element.
  Footprint(u64 offset, u64 item_size, Rows<i64> shape, Rows<i64> strides)
      : begin(offset), run(item_size) {
    std::size_t i = shape.size();
    while (i > 0 && (shape[i - 1] == 1 || static_cast<u64>(strides[i - 1]) * item_size == run)) {
      run *= static_cast<u64>(shape[--i]);
    }
    std::vector<Loop> rest;
    while (i-- > 0) {
      if (shape[i] == 1 || strides[i] == 0) continue;
      rest.push_back({static_cast<u64>(shape[i]), static_cast<u64>(strides[i]) * item_size, 0});
    }
    // Starting again from one element lets a small stride in an outer place sort before the others.
    if (!rest.empty() && run > item_size) rest.push_back({run / item_size, item_size, 0});
    if (!rest.empty()) run = item_size;
    std::ranges::sort(rest, {}, &Loop::step);
    u64 reach = run;
    for (const Loop& loop : rest) {
      const bool merges = loops.empty() && loop.step <= reach;
      if (!loops.empty() && loops.back().visits(loop.step)) {  // As in a sliding window.
        loops.back().count += (loop.count - 1) * (loop.step / loops.back().step);
      } else if (!merges) {
        ordered &= loop.step >= reach;
        loops.push_back({loop.count, loop.step, reach});
      }
      reach += (loop.count - 1) * loop.step;
      if (merges) run = reach;
    }
    end = begin + reach;
  }

  auto operator<=>(const Footprint&) const = default;

  u64 run_count() const {
    u64 count = 1;
    for (const Loop& loop : loops) count *= loop.count;
    return count;
  }

  u64 run_begin(u64 i) const {
    u64 at = begin;
    for (const Loop& loop : loops) {
      at += i % loop.count * loop.step;
      i /= loop.count;
    }
    return at;
  }
};

/// A lone view with gaps, closed up.
class DenseGather final : public Gather {
 public:
  DenseGather(const std::byte* storage, Device* device, Footprint view)
      : storage_(storage), device_(device), view_(std::move(view)) {}

  void fill(u64 offset, MutableByteSpan out) const override {
    Window window(storage_, view_.end, device_);
    const u64 run = view_.run;
    const Footprint::Loop inner = view_.loops.front();
    while (!out.empty()) {
      const u64 i = offset / run;
      const u64 skip = offset % run;
      const u64 from = view_.run_begin(i);
      const u64 whole =
          skip != 0 || device_ ? 0 : std::min(inner.count - i % inner.count, out.size() / run);
      const u64 size = whole != 0 ? whole * run : std::min<u64>(run - skip, out.size());
      if (whole == 0) window.read(out.data(), from + skip, size);
      if (whole != 0) copy_runs(out.data(), storage_ + from, whole, inner.step);
      offset += size;
      out = out.subspan(size);
    }
  }

 private:
  void copy_runs(std::byte* to, const std::byte* from, u64 count, u64 step) const {
    const auto copy = [=](auto run) {
      for (u64 i = 0; i < count; ++i) std::memcpy(to + i * run, from + i * step, run);
    };
    // A constant size turns the copy of a single element into one instruction.
    if (view_.run == 2) return copy(std::integral_constant<u64, 2>());
    if (view_.run == 4) return copy(std::integral_constant<u64, 4>());
    if (view_.run == 8) return copy(std::integral_constant<u64, 8>());
    copy(view_.run);
  }

  const std::byte* storage_;
  Device* device_;
  Footprint view_;
};

/// A span that several views share, with zeros for the bytes that none of them reaches.
class MaskedGather final : public Gather {
 public:
  /// `views` are sorted by their first byte.
  MaskedGather(const std::byte* storage, Device* device, u64 begin, u64 end,
               std::vector<Footprint> views)
      : storage_(storage), device_(device), end_(end), begin_(begin), views_(std::move(views)) {}

  void fill(u64 offset, MutableByteSpan out) const override {
    std::memset(out.data(), 0, out.size());
    const u64 first = begin_ + offset;
    Window window(storage_, std::min<u64>(end_, first + out.size()), device_);
    for (const Footprint& view : views_) {
      if (view.begin >= first + out.size()) break;
      if (view.end > first) copy(window, view, view.loops.size(), view.begin, first, out);
    }
  }

 private:
  /// Copies what the `depth` inner loops reach from `at`, into the range that starts at `first`.
  static void copy(Window& window, const Footprint& view, std::size_t depth, u64 at, u64 first,
                   MutableByteSpan out) {
    const u64 last = first + out.size();
    if (depth == 0) {
      const u64 from = std::max(at, first);
      window.read(&out[from - first], from, std::min(at + view.run, last) - from);
      return;
    }
    const Footprint::Loop& loop = view.loops[depth - 1];
    u64 i = at + loop.reach > first ? 0 : (first - at - loop.reach) / loop.step + 1;
    for (; i < loop.count && at + i * loop.step < last; ++i) {
      copy(window, view, depth - 1, at + i * loop.step, first, out);
    }
  }

  const std::byte* storage_;
  Device* device_;
  u64 end_;
  u64 begin_;
  std::vector<Footprint> views_;
};

}  // namespace sealift::core
