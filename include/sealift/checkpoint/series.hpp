// The rules for a run's checkpoints, for both languages.
#pragma once

#include <limits>
#include <map>
#include <sealift/checkpoint/background.hpp>
#include <sealift/checkpoint/cadence.hpp>
#include <sealift/checkpoint/folder.hpp>
#include <sealift/checkpoint/snapshot.hpp>

namespace sealift {

/// A step that a restore passed over.
struct SkippedCheckpoint {
  std::int64_t step;
  std::string reason;
};

namespace core {

struct SeriesOptions {
  std::size_t keep;  ///< 0 keeps all.
  bool background;
  std::string codec;
  const CodecSet* codecs;
  unsigned threads;
};

/// The states of the process's global generators, as text. They go in the manifest's notes, so
/// that a checkpoint's value is the user's state and nothing else.
using RandomStates = std::map<std::string, std::string>;

/// A run's checkpoints. All ranks make the same calls.
///
/// A step counts once every rank has said that its file is durable. Older steps are removed only
/// then, and the next is begun only then, so a killed run leaves at most one step unfinished.
class Series : Pinned {
 public:
  using Take = FunctionRef<void(Builder&)>;
  using Apply = FunctionRef<void(const std::string& path, const RandomStates&)>;

  Series(const std::string& folder, SeriesOptions options, Cadence cadence, Ranks ranks)
      : folder_(folder, ranks.rank, ranks.count),
        options_(std::move(options)),
        cadence_(std::move(cadence)),
        ranks_(std::move(ranks)) {
    if (ranks_.rank >= ranks_.count)
      fail(ErrorKind::invalid, {"there is no rank ", ranks_.rank, " of ", ranks_.count});
    if (ranks_.count > 1 && !ranks_.minimum)
      fail(ErrorKind::invalid, {"several ranks need Ranks::minimum in order to agree"});
    encoding(1).new_codec();
  }

  const CheckpointFolder& folder() const { return folder_; }
  /// By the last restore, newest first.
  const std::vector<SkippedCheckpoint>& skipped() const { return skipped_; }

  bool is_due(i64 step) {
    const Call call(*this);
    if (ranks_.count == 1 && background_.is_done()) settle(false);  // Bad news should not wait.
    return cadence_.is_due(step, ranks_);
  }

  /// `build` makes the state's graph, and hands it over while its buffers are valid.
  void save(i64 step, const RandomStates& random, FunctionRef<void(Take)> build) {
    const Call call(*this);
    settle(false);
    bool is_first = false;
    const auto build_and = [&](Take take) {
      build([&](Builder& builder) {
        builder.note("checkpoint", is_first ? "first" : "later");
        for (const auto& [name, state] : random) builder.note("rng." + name, state);
        take(builder);
      });
    };
    const Votes steps = together(ranks_, "saving a checkpoint", [&](Votes& votes) {
      is_first = make_way(step);
      votes = {step, -step};
      if (options_.background)
        build_and([&](Builder& builder) { snapshot_.take(builder, options_.threads); });
    });
    if (steps[0] != -steps[1]) {
      fail(ErrorKind::invalid,
           {"the ranks are saving different steps, from ", steps[0], " to ", -steps[1]});
    }
    pending_ = step;
    if (options_.background) {
      background_.start([this] { write_snapshot(); });
    } else {
      failure_ = failure_of([&] {
        build_and([&](Builder& builder) {
          write_durably(builder, encoding(options_.threads), folder_.path(step));
        });
      });
      settle(true);
    }
    cadence_.restart(step);
  }

  /// Applies the `wanted` step, or else the newest that is whole on every rank, and returns it.
  /// Returns 0 if there never was one. It changes nothing in the folder.
  i64 restore(std::optional<i64> wanted, Apply apply) {
    const Call call(*this);
    settle(true);
    skipped_.clear();
    abandoned_.clear();
    last_.reset();
    std::vector<i64> own;
    together(ranks_, "listing the checkpoints", [&](Votes&) { own = folder_.steps(); });
    RandomStates random;
    const std::optional<i64> step = wanted ? require(*wanted, own, random) : choose(own, random);
    if (step) {
      together(ranks_, "restoring a checkpoint",
               [&](Votes&) { apply(folder_.path(*step), random); });
    }
    abandoned_.assign(std::ranges::upper_bound(own, step.value_or(-1)), own.end());
    last_ = step;
    cadence_.restart(step.value_or(0));
    return step.value_or(0);
  }

  /// Returns once the last save counts, or throws its failure.
  void wait() {
    const Call call(*this);
    settle(true);
  }

  /// As wait(), and frees the snapshot. `alone` is for when the other ranks may be gone: it waits
  /// for this rank's file only, and removes nothing.
  void close(bool alone) {
    const Call call(*this);
    join();
    snapshot_.release();
    if (!alone || ranks_.count == 1) return settle(true);
    pending_.reset();
    owes_pruning_ = false;
    rethrow(failure_);
    rethrow(untidy_);
  }

 private:
  /// Refuses a second call during the first, as from a signal handler or another thread.
  class Call : Pinned {
   public:
    explicit Call(Series& series) : is_busy_(series.is_busy_) {
      if (is_busy_.exchange(true))
        fail(ErrorKind::invalid, {"the Checkpointer is in the middle of another call"});
    }
    ~Call() { is_busy_ = false; }

   private:
    std::atomic<bool>& is_busy_;
  };

  struct Verdict {
    std::string problem;       ///< Empty if every rank's file is whole.
    bool is_unfinished_first;  ///< The run's first save, which some ranks never finished.
  };

  static void rethrow(std::exception_ptr& failure) {
    if (failure) std::rethrow_exception(std::exchange(failure, nullptr));
  }

  EncodeOptions encoding(unsigned threads) const {
    return {options_.codec, options_.codecs, true, threads};
  }

  /// Returns whether `step` will be the folder's first.
  bool make_way(i64 step) {
    if (step < 0) fail(ErrorKind::invalid, {"a step cannot be negative, but is ", step});
    folder_.create();
    std::vector<i64> held = folder_.steps();
    std::erase_if(held, [&](i64 one) { return std::ranges::count(abandoned_, one) != 0; });
    if (!held.empty() && (held.back() > step || (held.back() == step && last_ != step))) {
      fail(ErrorKind::invalid,
           {"cannot save step ", step, ": '", folder_.name(), "' already has step ", held.back(),
            "; restore first to continue that run, or use another folder"});
    }
    // Left in place, such a file could be paired with one that another rank writes from now on.
    for (; !abandoned_.empty(); abandoned_.pop_back()) folder_.set_aside(abandoned_.back());
    return held.empty();
  }

  /// On the background thread. Removing a large file is slow, so that happens here too: a lone rank
  /// knows at once that its step counts, and others learn it in the next call.
  void write_snapshot() {
    untidy_ = failure_of([&] { prune(); });
    failure_ = failure_of([&] {
      const std::string path = folder_.path(*pending_);
      // One thread keeps up with a disk, and leaves the others to the training.
      const bool is_light = options_.threads == 0 && options_.codec == no_codec;
      try {
        snapshot_.write(encoding(is_light ? 1 : options_.threads), path);
      } catch (...) {
        rethrow_as_error({"the background save of '", path, "' failed: "});
      }
    });
    if (ranks_.count == 1 && !failure_) untidy_ = failure_of([&] { folder_.prune(options_.keep); });
  }

  void prune() {
    if (std::exchange(owes_pruning_, false)) folder_.prune(options_.keep);
  }

  void join() {
    if (background_.is_inherited()) {  // That save is the parent's to report.
      pending_.reset();
      failure_ = untidy_ = nullptr;
      owes_pruning_ = false;
    }
    background_.join();
  }

  /// Lets the pending step count, or throws why it doesn't.
  void settle(bool prune_now) {
    join();
    if (pending_) {
      const i64 step = *std::exchange(pending_, std::nullopt);
      try {
        together(ranks_, "writing a checkpoint", [&](Votes&) { rethrow(failure_); });
      } catch (...) {
        if (last_ != step) abandoned_.push_back(step);  // It must not displace a step that counts.
        throw;
      }
      last_ = step;
      owes_pruning_ = ranks_.count > 1 || !options_.background;
    } else if (!owes_pruning_ || !prune_now) {
      return;
    }
    together(ranks_, "removing old checkpoints", [&](Votes&) {
      const std::exception_ptr now = prune_now ? failure_of([&] { prune(); }) : nullptr;
      if (now) untidy_ = now;
      rethrow(untidy_);
    });
  }

  std::optional<i64> choose(const std::vector<i64>& own, RandomStates& random) {
    bool never_had_one = true;
    for (i64 most = std::numeric_limits<i64>::max();;) {
      const i64 step = -together(ranks_, "choosing a checkpoint", [&](Votes& votes) {
        const auto after = std::ranges::upper_bound(own, most);
        votes[0] = after == own.begin() ? 1 : -after[-1];
      })[0];
      if (step < 0) break;
      const Verdict verdict = examine(step, own, random);
      if (verdict.problem.empty()) return step;
      never_had_one &= verdict.is_unfinished_first;
      skipped_.push_back({step, verdict.problem});
      most = step - 1;
    }
    if (never_had_one) return std::nullopt;
    std::string list;
    for (const auto& [step, reason] : skipped_) append(list, {"\n  step ", step, ": ", reason});
    fail(ErrorKind::damaged, {"no checkpoint in '", folder_.name(), "' is whole:", list.c_str(),
                              "\nTo start afresh, remove them or use another folder."});
  }

  i64 require(i64 step, const std::vector<i64>& own, RandomStates& random) const {
    const Votes found = together(ranks_, "choosing a checkpoint", [&](Votes& votes) {
      votes = {std::ranges::binary_search(own, step) ? -1 : 0, step, ~step};
    });
    if (found[1] != ~found[2]) fail(ErrorKind::invalid, {"the ranks ask for different steps"});
    if (found[0] == 0) fail(ErrorKind::io, {"'", folder_.name(), "' has no step ", step}, ENOENT);
    if (const std::string problem = examine(step, own, random).problem; !problem.empty()) {
      fail(ErrorKind::damaged,
           {"cannot restore step ", step, " from '", folder_.name(), "': ", problem});
    }
    return step;
  }

  /// Only damage or absence counts against a step. Any other failure, such as a missing permission
  /// or codec, says nothing about the file, and is thrown.
  Verdict examine(i64 step, const std::vector<i64>& own, RandomStates& random) const {
    const i64 nobody = ranks_.count;
    std::string damage;
    const auto [missing, damaged, first] =
        together(ranks_, "checking a checkpoint", [&](Votes& votes) {
          votes = {nobody, nobody, 1};
          if (!std::ranges::binary_search(own, step)) {
            votes[0] = ranks_.rank;
            return;
          }
          try {
            votes[2] = verify(folder_.path(step), random) ? 1 : 0;
          } catch (const Error& error) {
            if (error.kind() != ErrorKind::damaged)
              rethrow_as_error({"cannot check '", folder_.path(step), "': "});
            votes[1] = ranks_.rank;
            damage = error.what();
          }
        });
    if (!damage.empty()) return {damage, false};
    if (damaged != nobody) return {text({"the file of rank ", damaged, " is damaged"}), false};
    if (missing != nobody) return {text({"rank ", missing, " has no file"}), first == 1};
    return {};
  }

  /// Checks every hash, and returns whether the file was its folder's first.
  bool verify(const std::string& path, RandomStates& random) const {
    FileSource file(path.c_str(), false);
    Decoder decoder(file, {options_.codecs, true, options_.threads, 0});
    decoder.verify(decoder.all_buffers());
    const Graph& graph = decoder.graph();
    random.clear();
    for (const Note& note : graph.notes) {
      const std::string_view key = graph.string(note.key);
      if (key.starts_with("rng.")) random.emplace(key.substr(4), graph.string(note.value));
    }
    return graph.note("checkpoint") == "first";
  }

  CheckpointFolder folder_;
  SeriesOptions options_;
  Cadence cadence_;
  Ranks ranks_;
  std::vector<SkippedCheckpoint> skipped_;
  std::vector<i64> abandoned_;  ///< Steps that the run has left behind, and the next save renames.
  std::optional<i64> last_;     ///< The step that was last restored, or saved by all.
  std::optional<i64> pending_;  ///< Begun here, but not yet known to count.
  std::exception_ptr failure_;  ///< Of writing the pending step.
  std::exception_ptr untidy_;   ///< Of removing old steps.
  bool owes_pruning_ = false;
  std::atomic<bool> is_busy_ = false;
  Snapshot snapshot_;
  Background background_;  ///< Last, so that its job ends before what it uses does.
};

}  // namespace core
}  // namespace sealift
