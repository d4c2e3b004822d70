#pragma once

#include <algorithm>
#include <chrono>
#include <sealift/checkpoint/ranks.hpp>

namespace sealift::core {

/// Says when a checkpoint is due, and says the same on every rank.
class Cadence {
 public:
  /// 0 turns a rule off. `clock` gives seconds, and may be empty.
  Cadence(i64 steps, double seconds, std::function<double()> clock)
      : steps_(steps), seconds_(seconds), clock_(clock ? std::move(clock) : steady_seconds) {
    if (steps < 0 || !(seconds >= 0))
      fail(ErrorKind::invalid, {"every_steps and every_seconds cannot be negative"});
    restart(0);
  }

  /// After a save or a restore.
  void restart(i64 step) {
    step_ = step;
    time_ = clock_();
    calls_ = 0;
    next_vote_ = 1;
  }

  bool is_due(i64 step, const Ranks& ranks) {
    if (steps_ == 0 && seconds_ == 0) {
      fail(ErrorKind::invalid, {"no checkpoint would ever be due: set every_steps or "
                                "every_seconds, or call save"});
    }
    // Passing a multiple is enough, for steps that count samples or tokens.
    if (steps_ != 0 && step / steps_ > step_ / steps_) return true;
    if (seconds_ == 0 || ++calls_ < next_vote_) return false;
    const double elapsed = clock_() - time_;
    if (ranks.count == 1) return elapsed >= seconds_;
    // A vote makes the ranks wait for each other, so the next comes halfway to the deadline.
    const double halfway =
        (seconds_ / std::max(elapsed, 1e-9) - 1) * static_cast<double>(calls_) / 2;
    const i64 wait = together(ranks, "reading the clock", [&](Votes& votes) {
      votes[0] = elapsed >= seconds_ ? 0 : static_cast<i64>(std::clamp(halfway, 1.0, longest_wait));
    })[0];
    next_vote_ = calls_ + wait;
    return wait == 0;
  }

 private:
  /// In calls. It bounds the delay if steps become slower.
  static constexpr double longest_wait = 16;

  static double steady_seconds() {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch())
        .count();
  }

  i64 steps_;
  double seconds_;
  std::function<double()> clock_;
  i64 step_ = 0;
  double time_ = 0;
  i64 calls_ = 0;
  i64 next_vote_ = 1;
};

}  // namespace sealift::core
