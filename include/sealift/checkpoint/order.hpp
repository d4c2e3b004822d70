#pragma once

#include <numeric>
#include <sealift/error.hpp>
#include <vector>

namespace sealift::core {

/// SplitMix64. A saved position refers to the order that it gives, so it must never change, as the
/// standard library's shuffle may.
class SplitMix {
 public:
  SplitMix(u64 seed, u64 stream) : state_(seed) {
    state_ = next() + stream;
    state_ = next();
  }

  u64 next() {
    u64 bits = state_ += 0x9E3779B97F4A7C15;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
    return bits ^ (bits >> 31);
  }

 private:
  u64 state_;
};

/// One rank's share of an epoch's indices. The first few are repeated if need be, so that all ranks
/// take the same number of steps.
inline std::vector<i64> epoch_order(u64 size, bool shuffle, u64 seed, u64 epoch, u32 rank,
                                    u32 ranks) {
  if (rank >= ranks) fail(ErrorKind::invalid, {"there is no rank ", rank, " of ", ranks});
  std::vector<i64> all(size);
  std::iota(all.begin(), all.end(), 0);
  SplitMix random(seed, epoch);
  for (u64 left = size; shuffle && left > 1; --left)
    std::swap(all[left - 1], all[random.next() % left]);
  if (ranks == 1) return all;
  std::vector<i64> share(round_up(size, ranks) / ranks);
  for (u64 i = 0; i < share.size(); ++i) share[i] = all[(i * ranks + rank) % size];
  return share;
}

}  // namespace sealift::core
