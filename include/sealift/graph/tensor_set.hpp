#pragma once

#include <algorithm>
#include <numeric>
#include <queue>
#include <sealift/graph/footprint.hpp>
#include <tuple>
#include <vector>

namespace sealift::core {

/// A strided tensor, as its framework describes it.
struct TensorSource {
  const std::byte* storage = nullptr;  ///< Views share memory if they name the same storage.
  u64 offset = 0;                      ///< In bytes.
  Rows<i64> shape;
  Rows<i64> strides;
  u32 dtype = 0;
  u32 device = 0;
  u32 flags = 0;
  u16 item_size = 0;
  u32 owner = no_index;
  Device* accelerator = nullptr;  ///< Where `storage` is, unless that is host memory.
};

/// Collects a message's tensors, then decides which buffers hold them. Views that overlap or adjoin
/// share one buffer and keep their strides. A lone view with gaps is closed up.
class TensorSet {
 public:
  explicit TensorSet(Builder& builder) : builder_(builder) {}

  u32 add(const TensorSource& source) {
    const auto is_negative = [](i64 number) { return number < 0; };
    if (source.shape.size() != source.strides.size() || source.shape.size() > 0xFFFF ||
        std::ranges::any_of(source.shape, is_negative) ||
        std::ranges::any_of(source.strides, is_negative)) {
      fail(ErrorKind::invalid, {"a tensor needs one stride for each size, and none negative"});
    }
    const u32 index = builder_.add_tensor(
        {0, no_index, source.dtype, 0, no_index, source.flags, source.item_size, 0}, source.shape,
        source.strides);
    const bool has_data = (source.flags & (TensorEntry::meta | TensorEntry::composite)) == 0 &&
                          std::ranges::find(source.shape, 0) == source.shape.end();
    if (has_data && !source.storage) fail(ErrorKind::invalid, {"a tensor's memory has been freed"});
    if (has_data) {
      views_.push_back({source.storage, source.accelerator, index, source.device, source.owner,
                        no_index,
                        Footprint(source.offset, source.item_size, source.shape, source.strides)});
    }
    const bool is_empty =
        !has_data && (source.flags & (TensorEntry::meta | TensorEntry::composite)) == 0;
    if (is_empty && builder_.graph().string(source.device) != "cpu")
      note_device(index, source.device);
    return index;
  }

  /// Gives every tensor its buffer.
  void finish() {
    std::vector<View*> sorted(views_.size());
    std::ranges::transform(views_, sorted.begin(), [](View& view) { return &view; });
    std::ranges::sort(sorted, [](const View* a, const View* b) {
      return std::tie(a->storage, a->footprint, a->tensor) <
             std::tie(b->storage, b->footprint, b->tensor);
    });
    for (auto first = sorted.begin(); first != sorted.end();) {
      auto last = first;
      for (u64 end = (*first)->footprint.end; last != sorted.end(); ++last) {
        if ((*last)->storage != (*first)->storage || (*last)->footprint.begin > end) break;
        end = std::max(end, (*last)->footprint.end);
      }
      place_neighbours({first, last});
      first = last;
    }
    // Numbering the buffers in the tensors' order keeps addresses out of the message.
    for (const View& view : views_) {
      Group& group = groups_[view.group];
      TensorEntry& entry = builder_.tensor(view.tensor);
      if (group.buffer == no_index) {
        group.buffer =
            builder_.add_buffer(group.size, group.payload, entry.dtype, view.device).index();
      }
      entry.buffer = group.buffer;
    }
    views_ = std::vector<View>();  // A third of a save's memory, which the encoder can now use.
    groups_ = std::vector<Group>();
  }

 private:
  struct View {
    const std::byte* storage;
    Device* accelerator;
    u32 tensor;
    u32 device;
    u32 owner;
    u32 group;
    Footprint footprint;
  };
  struct Group {
    u64 size;
    Payload payload;
    u32 buffer = no_index;
  };
  using Views = std::span<View* const>;

  /// An empty tensor has no buffer to say where it was.
  void note_device(u32 tensor, u32 device) {
    const auto extras = builder_.open();
    const std::string_view names[] = {"", "device"};
    builder_.push({Tag::string, device});
    builder_.tensor(tensor).extras =
        builder_.close(extras, Kind::record, builder_.record_type({names, 2})).index();
  }

  /// Places views whose spans touch. Those with gaps may still share no byte, as two columns.
  void place_neighbours(Views views) {
    if (is_covered_by_gapless_views(views)) return place_group(views, true);
    const bool alone = views.front()->footprint == views.back()->footprint;
    const auto is_ordered = [](const View* view) { return view->footprint.ordered; };
    if (alone || !std::ranges::all_of(views, is_ordered)) return place_group(views, false);

    const Contacts contacts = trace_contacts(views);
    std::vector<std::vector<View*>> groups(views.size());
    for (std::size_t i = 0; i < views.size(); ++i) groups[contacts.group[i]].push_back(views[i]);
    for (std::size_t i = 0; i < groups.size(); ++i) {
      if (!groups[i].empty()) place_group(groups[i], contacts.stretches[i] == 1);
    }
  }

  static bool is_covered_by_gapless_views(Views views) {
    u64 covered = views.front()->footprint.begin;
    u64 end = covered;
    for (const View* view : views) {
      const Footprint& at = view->footprint;
      end = std::max(end, at.end);
      if (at.loops.empty() && at.begin <= covered) covered = std::max(covered, at.end);
    }
    return covered == end;
  }

  struct Contacts {
    std::vector<std::size_t> group;  ///< For each view, the view that stands for its group.
    std::vector<u64> stretches;      ///< For each group, its unbroken stretches of bytes.
  };

  /// Merges the runs of all views by address, and joins the views whose runs touch.
  static Contacts trace_contacts(Views views) {
    Contacts contacts{std::vector<std::size_t>(views.size()), std::vector<u64>(views.size())};
    std::iota(contacts.group.begin(), contacts.group.end(), 0);
    const auto leader = [&](std::size_t i) {
      while (contacts.group[i] != i) i = contacts.group[i] = contacts.group[contacts.group[i]];
      return i;
    };
    using Run = std::tuple<u64, std::size_t, u64>;  // First byte, view, number within the view.
    std::priority_queue<Run, std::vector<Run>, std::greater<>> runs;
    for (std::size_t i = 0; i < views.size(); ++i) runs.emplace(views[i]->footprint.begin, i, 0);
    std::size_t previous = views.size();
    for (u64 end = 0; !runs.empty();) {
      const auto [begin, i, number] = runs.top();
      runs.pop();
      const Footprint& view = views[i]->footprint;
      if (previous == views.size() || begin > end) {
        ++contacts.stretches[leader(i)];
      } else if (leader(i) != leader(previous)) {
        contacts.stretches[leader(previous)] += contacts.stretches[leader(i)];
        contacts.group[leader(i)] = leader(previous);
      }
      previous = i;
      end = std::max(end, begin + view.run);
      if (number + 1 < view.run_count()) runs.emplace(view.run_begin(number + 1), i, number + 1);
    }
    for (std::size_t i = 0; i < views.size(); ++i) contacts.group[i] = leader(i);
    return contacts;
  }

  /// `covered` says that together the views reach every byte of their span.
  void place_group(Views views, bool covered) {
    const View& first = *views.front();
    u64 end = 0;
    u64 unit = 1;
    bool one_dense_copy = !covered && first.footprint == views.back()->footprint;
    for (View* view : views) {
      view->group = static_cast<u32>(groups_.size());
      end = std::max(end, view->footprint.end);
      unit = std::lcm<u64>(unit, builder_.tensor(view->tensor).item_size);
      one_dense_copy &= view->footprint.ordered;
    }
    if (one_dense_copy) {
      for (const View* view : views) close_gaps(*view);
      groups_.push_back({first.footprint.run * first.footprint.run_count(),
                         gathered<DenseGather>(first, first.footprint)});
      return;
    }
    // Each view's offset must stay a whole number of its own elements.
    const u64 begin = first.footprint.begin / unit * unit;
    for (const View* view : views) {
      builder_.tensor(view->tensor).offset = view->footprint.begin - begin;
    }
    if (covered && begin == first.footprint.begin) {
      groups_.push_back(
          {end - begin, {first.storage + begin, nullptr, first.owner, first.accelerator}});
      return;
    }
    std::vector<Footprint> footprints;
    for (const View* view : views) footprints.push_back(view->footprint);
    groups_.push_back(
        {end - begin, gathered<MaskedGather>(first, begin, end, std::move(footprints))});
  }

  /// Rewrites a tensor's strides for its DenseGather, keeping their order.
  void close_gaps(const View& view) {
    const TensorEntry& entry = builder_.tensor(view.tensor);
    for (i64& stride : std::span(builder_.strides(entry), entry.rank)) {
      const u64 step = static_cast<u64>(stride) * entry.item_size;
      if (step <= view.footprint.run) continue;
      u64 dense = view.footprint.run;
      for (const Footprint::Loop& loop : view.footprint.loops) {
        if (loop.step < step) dense *= loop.visits(step) ? step / loop.step : loop.count;
      }
      stride = static_cast<i64>(dense / entry.item_size);
    }
  }

  template <class Kind, class... Args>
  Payload gathered(const View& of, Args&&... args) {
    auto gather = std::make_unique<Kind>(of.storage, of.accelerator, std::forward<Args>(args)...);
    return {nullptr, builder_.keep_gather(std::move(gather)), no_index, of.accelerator};
  }

  Builder& builder_;
  std::vector<View> views_;
  std::vector<Group> groups_;
};

}  // namespace sealift::core
