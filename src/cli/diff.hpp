#pragma once

#include "pairing.hpp"
#include "tally.hpp"
#include "tasks.hpp"
#include "view.hpp"

namespace sealift::cli {

/// Two tensors of one shape, or two buffers of one size, to be read in step.
struct Views {
  View first;
  View second;
  u64 repeats;  ///< How many of the tensors' elements each item stands for.
};

/// Goes in the order of the first one's bytes, which makes two that are transposed alike
/// contiguous. A dimension along which both are expanded is read once.
inline Views views_of(const Graph& graph_a, Value a, const Graph& graph_b, Value b) {
  if (a.tag == Tag::buffer) return {{graph_a, a.index()}, {graph_b, b.index()}, 1};
  const TensorEntry& x = graph_a.tensors[a.word];
  const TensorEntry& y = graph_b.tensors[b.word];
  const Rows<i64> strides = graph_a.strides(x);
  std::vector<u32> order;
  u64 repeats = 1;
  for (u32 i = 0; i < x.rank; ++i) {
    const auto size = static_cast<u64>(graph_a.shape(x)[i]);
    if (size != 0 && strides[i] == 0 && graph_b.strides(y)[i] == 0) {
      repeats *= size;
    } else {
      order.push_back(i);
    }
  }
  std::ranges::sort(order, std::greater(), [&](u32 i) { return strides[i]; });
  return {{graph_a, x, &order}, {graph_b, y, &order}, repeats};
}

class Diff : Pinned {
 public:
  Diff(Input& first, Input& second, const Options& options)
      : first_(first),
        second_(second),
        a_(first.graph()),
        b_(second.graph()),
        options_(options),
        tensors_only_(options.tensors_only ||
                      first.from_safetensors() != second.from_safetensors()),
        pairing_(first, second, tensors_only_) {
    if (tensors_only_ && pairing_.tensors.empty())
      fail(ErrorKind::mismatch, {"only tensors were to be compared, and neither input has one"});
    for (const Pair& pair : pairing_.tensors) plan(pair, tensors_);
    for (const Pair& pair : pairing_.changed_values) values_.push_back({&pair});
    for (const Pair& pair : pairing_.buffers) plan(pair, values_);
    compare_bytes();
    const auto is_same = [&](const Change& change) {
      return !change.has_other_form && (change.job == no_index || tally(change).differing == 0);
    };
    std::erase_if(tensors_, is_same);
    std::erase_if(values_, is_same);
  }

  bool is_empty() const { return tensors_.empty() && values_.empty(); }

  void print_text() const {
    for (const std::vector<Change>* changes : {&tensors_, &values_}) {
      print_list(changes->size(), options_.all, [&](std::size_t i) {
        print_line({place_text((*changes)[i].pair->name), ": ", change_text((*changes)[i])});
      });
    }
    const auto share = [&](u64 differing, u64 all, const char* noun) {
      return concat({is_empty() ? "" : count_text(differing) + " of ", counted(all, noun)});
    };
    std::string summary = share(tensors_.size(), pairing_.tensors.size(), "tensor");
    if (!tensors_only_ || !values_.empty())
      summary += concat({" and ", share(values_.size(), pairing_.value_count, "other value")});
    print_line({is_empty() ? "No differences in " : "Differences in ", summary, ".",
                tensors_only_ ? " Only the state dicts' tensors were compared." : ""});
  }

  void print_json() const {
    JsonReport report;
    report.add("first", first_.name());
    report.add("second", second_.name());
    report.add("same", is_empty());
    report.add("tensors_only", tensors_only_);
    report.add("tensors_compared", pairing_.tensors.size());
    report.add("values_compared", pairing_.value_count);
    report.add_list("tensors", tensors_.size(),
                    [&](std::size_t i) { return change_json(tensors_[i]); });
    report.add_list("values", values_.size(),
                    [&](std::size_t i) { return change_json(values_[i]); });
    JsonReport::finish();
  }

 private:
  struct Change {
    const Pair* pair;
    bool has_other_form = true;  ///< It differs even before any bytes are read.
    u32 job = no_index;
  };

  /// One comparison of bytes, which serves all the names of tied tensors.
  struct Job {
    Value a;
    Value b;
    u64 count;  ///< Of values.
    bool is_numeric;
    Tally tally;
  };

  const Tally& tally(const Change& change) const { return jobs_[change.job].tally; }

  void plan(const Pair& pair, std::vector<Change>& changes) {
    Change& change = changes.emplace_back(Change{&pair});
    if (!pair.first || !pair.second) return;
    const Value a = *pair.first;
    const Value b = *pair.second;
    change.has_other_form = false;
    if (a.tag == Tag::tensor) {
      const TensorEntry& x = a_.tensors[a.word];
      const TensorEntry& y = b_.tensors[b.word];
      const bool same_dtype =
          a_.string(x.dtype) == b_.string(y.dtype) && x.item_size == y.item_size;
      const bool same_shape = std::ranges::equal(a_.shape(x), b_.shape(y));
      const auto kind = [](const TensorEntry& tensor) {
        return tensor.flags & (TensorEntry::meta | TensorEntry::composite);
      };
      change.has_other_form = !same_dtype || !same_shape || kind(x) != kind(y);
      if (!same_shape || kind(x) != 0 || kind(y) != 0) return;
      if (!same_dtype && !are_comparable(find_dtype(a_.string(x.dtype), x.item_size),
                                         find_dtype(b_.string(y.dtype), y.item_size))) {
        return;
      }
    }
    u32& job = job_of_[(u64{a.tag == Tag::tensor} << 63 | a.word << 32 | b.word) + 1];
    if (job == no_index) job = add_job(a, b);
    change.job = job;
  }

  u32 add_job(Value a, Value b) {
    const auto [first, second, repeats] = views_of(a_, a, b_, b);
    const Dtype* dtype = first.dtype();
    const u64 values = dtype && dtype->form == Dtype::Form::packed ? 2 : 1;
    jobs_.push_back({a, b, first.count() * repeats * values, dtype != nullptr, {}});
    tasks_.add(first.count(), first.item_size(),
               std::max(first.piece(chunk_size), second.piece(chunk_size)));
    return static_cast<u32>(jobs_.size() - 1);
  }

  void compare_bytes() {
    Progress progress("comparing", tasks_.bytes());
    system::Monitor monitor;
    tasks_.run([&](Crew& crew) {
      Window windows[] = {Window(first_), Window(second_)};
      Table<std::byte> pieces[2];
      for (std::size_t task = 0; crew.next(task);) {
        tasks_.for_each_piece(task, [&](std::size_t i, u64 start, u64 count) {
          const auto read = [&](const View& view, int side) {
            pieces[side].truncate(0);
            view.read(windows[side], start, count, pieces[side].extend(count * view.item_size()));
            return Items{pieces[side].data(), view.item_size(), view.dtype()};
          };
          const Views views = views_of(a_, jobs_[i].a, b_, jobs_[i].b);
          Tally found = tally_items(read(views.first, 0), read(views.second, 1), count);
          progress.advance(count * views.first.item_size());
          if (found.differing == 0) return;
          found.differing *= views.repeats;
          found.non_finite *= views.repeats;
          const system::Monitor::Lock lock(monitor);
          jobs_[i].tally.add(found);
        });
      }
    });
  }

  std::string text_of(const Graph& graph, Value value) const {
    return value_text(graph, value, options_.all ? full_length : glimpse);
  }

  std::string change_text(const Change& change) const {
    const auto& [name, a, b, is_reordered] = *change.pair;
    if (is_reordered) return "its children are in another order";
    if (!b) return concat({"only in ", first_.name(), ": ", text_of(a_, *a)});
    if (!a) return concat({"only in ", second_.name(), ": ", text_of(b_, *b)});
    std::string out;
    if (change.has_other_form) {
      const std::string before = text_of(a_, *a);
      const std::string after = text_of(b_, *b);
      out = before == after ? before + " has changed" : concat({before, " -> ", after});
    }
    if (change.job == no_index) return out;
    const Job& job = jobs_[change.job];
    if (job.tally.differing == 0) return out + ", with equal values";
    out += concat({out.empty() ? "" : ", ", count_text(job.tally.differing), " of ",
                   counted(job.count, a->tag == Tag::buffer ? "byte" : "value"),
                   job.tally.differing == 1 ? " differs" : " differ"});
    if (job.is_numeric && job.tally.non_finite < job.tally.differing) {
      out += concat({", max abs ", real_text(job.tally.max_absolute), ", max rel ",
                     real_text(job.tally.max_relative)});
    }
    if (job.tally.non_finite == 0) return out;
    return concat({out, ", ", count_text(job.tally.non_finite), " with NaN or infinity"});
  }

  Json side_json(const Graph& graph, std::optional<Value> value) const {
    if (!value) return nullptr;
    if (value->tag != Tag::tensor) return text_of(graph, *value);
    return tensor_json(graph, graph.tensors[value->word]);
  }

  Json change_json(const Change& change) const {
    Json out;
    out["name"] = change.pair->name;
    out["first"] = side_json(a_, change.pair->first);
    out["second"] = side_json(b_, change.pair->second);
    if (change.pair->is_reordered) out["reordered"] = true;
    if (change.job == no_index) return out;
    const Job& job = jobs_[change.job];
    out["count"] = job.count;
    out["differing"] = job.tally.differing;
    if (!job.is_numeric) return out;
    out["non_finite"] = job.tally.non_finite;
    out["max_abs"] = job.tally.max_absolute;
    out["max_rel"] = job.tally.max_relative;
    return out;
  }

  Input& first_;
  Input& second_;
  const Graph& a_;
  const Graph& b_;
  const Options& options_;
  bool tensors_only_;
  Pairing pairing_;
  std::vector<Change> tensors_;
  std::vector<Change> values_;
  std::vector<Job> jobs_;
  IndexMap job_of_;
  Tasks tasks_{std::max(first_.buffer_bytes(), second_.buffer_bytes())};
};

inline Status diff(const Options& options) {
  Input first(options.inputs[0], options.at, Input::Need::buffers);
  Input second(options.inputs[1], options.second_at, Input::Need::buffers);
  const Diff found(first, second, options);
  options.json ? found.print_json() : found.print_text();
  return found.is_empty() ? Status::success : Status::negative;
}

}  // namespace sealift::cli
