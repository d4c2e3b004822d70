// Checkpoints for a run that may be killed. With LibTorch, see torch/checkpointer.hpp.
#pragma once

#include <sealift/checkpoint/series.hpp>
#include <sealift/registry/restore.hpp>
#include <sealift/registry/write.hpp>

namespace sealift {

struct CheckpointOptions {
  /// How many steps stay in the folder. 0 keeps all.
  std::size_t keep = 3;
  /// For due(): at each multiple of this many steps, and this long after the last save. 0 is never.
  std::int64_t every_steps = 0;
  double every_seconds = 0;
  /// save() returns once it has copied the state, and a later call throws its failure.
  bool background = false;
  /// Don't print the steps that restore() skips.
  bool quiet = false;
  Ranks ranks = {};
  /// As in WriteOptions. The registry must outlive the Checkpointer.
  std::string_view codec = "none";
  unsigned threads = 0;
  const Registry* registry = nullptr;
  /// Gives seconds, in place of the steady clock.
  std::function<double()> clock = {};
};

/// Saves a run's state in a folder, and restores the newest that is whole. With several ranks, all
/// make the same calls.
class Checkpointer : core::Pinned {
 public:
  explicit Checkpointer(const Path& folder, const CheckpointOptions& options = {})
      : registry_(options.registry ? options.registry : &registry()),
        threads_(options.threads),
        quiet_(options.quiet),
        series_(folder.string(),
                {options.keep, options.background, std::string(options.codec), registry_, threads_},
                {options.every_steps, options.every_seconds, options.clock}, options.ranks) {}

  /// Waits for a background save and throws its failure, or prints it if an exception is in flight.
  virtual ~Checkpointer() noexcept(false) {
    try {
      series_.close(true);
    } catch (const std::exception& error) {
      if (std::uncaught_exceptions() == 0) throw;
      std::fprintf(stderr, "sealift: %s\n", error.what());
    }
  }

  /// Restores `target` as sealift::restore does, and returns the saved step, or 0 if there is no
  /// checkpoint. It throws if all are damaged, or if the newest sound one doesn't fit.
  template <class Target>
  std::int64_t restore(Target&& target, std::optional<std::int64_t> step = {}) {
    return restore_with(step, [&](const std::string& path) {
      sealift::restore(target, path, {.threads = threads_, .registry = registry_});
    });
  }

  template <class T>
  void save(const T& state, std::int64_t step) {
    save_with(step, core::writing(state));
  }

  bool due(std::int64_t step) { return series_.is_due(step); }

  template <class T>
  bool save_if_due(const T& state, std::int64_t step) {
    if (!due(step)) return false;
    save(state, step);
    return true;
  }

  /// Returns once the last save is durable on every rank, or throws its failure.
  void wait() { series_.wait(); }
  /// As wait(), and frees a background save's copy of the state.
  void close() { series_.close(false); }

  /// The steps that this rank has a file for, oldest first.
  std::vector<std::int64_t> steps() const { return series_.folder().steps(); }
  /// This rank's file for a step: an ordinary message with the state.
  std::string path(std::int64_t step) const { return series_.folder().path(step); }
  /// What the last restore() passed over, newest first.
  const std::vector<SkippedCheckpoint>& skipped() const { return series_.skipped(); }

 private:
  virtual core::RandomStates random_states() const { return {}; }
  virtual void set_random_states(const core::RandomStates& /*states*/) const {}

  void save_with(std::int64_t step, core::FunctionRef<core::Value(core::Writer&)> write) {
    series_.save(step, random_states(), [&](core::Series::Take take) {
      try {
        core::Writer writer(registry_);
        writer.finish(write(writer));
        take(writer.builder());
      } catch (...) {
        core::rethrow_as_error({"cannot save '", path(step), "': "});
      }
    });
  }

  std::int64_t restore_with(std::optional<std::int64_t> wanted,
                            core::FunctionRef<void(const std::string&)> read) {
    const std::int64_t step =
        series_.restore(wanted, [&](const std::string& file, const core::RandomStates& states) {
          read(file);
          set_random_states(states);
        });
    for (const SkippedCheckpoint& one : skipped()) {
      const std::string line = core::text({"sealift: skipped step ", one.step, " in '",
                                           series_.folder().name(), "': ", one.reason, "\n"});
      if (!quiet_) std::fputs(line.c_str(), stderr);
    }
    return step;
  }

  const Registry* registry_;
  unsigned threads_;
  bool quiet_;
  core::Series series_;
};

}  // namespace sealift
