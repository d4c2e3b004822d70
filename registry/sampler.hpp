#pragma once

#include <algorithm>
#include <sealift/checkpoint/order.hpp>
#include <sealift/registry/fields.hpp>
#include <sealift/registry/std/scalars.hpp>

namespace sealift {

struct SamplerOptions {
  std::size_t batch_size = 1;
  bool shuffle = true;
  std::uint64_t seed = 0;
  /// Leave out an epoch's last batch if it is short.
  bool drop_last = false;
  /// Each rank gets its own share of every epoch.
  unsigned rank = 0;
  unsigned ranks = 1;
};

/// Batches of indices into a data set. Put it in a checkpoint, and it resumes in mid-epoch. It
/// draws from no other generator, and gives the order that Python's ResumableLoader does.
class Sampler {
 public:
  explicit Sampler(std::size_t size, const SamplerOptions& options = {})
      : size_(size), options_(options) {
    if (options.batch_size == 0) core::fail(ErrorKind::invalid, {"batch_size cannot be 0"});
  }

  /// How many epochs have ended.
  std::uint64_t epoch() const { return epoch_; }

  /// The next batch. An empty one ends the epoch.
  std::vector<std::int64_t> next() {
    if (order_.empty()) {
      order_ = core::epoch_order(size_, options_.shuffle, options_.seed, epoch_, options_.rank,
                                 options_.ranks);
    }
    const std::size_t left = order_.size() - std::min(position_, order_.size());
    if (left < (options_.drop_last ? options_.batch_size : 1)) {
      ++epoch_;
      position_ = 0;
      order_.clear();
      return {};
    }
    const std::int64_t* const first = order_.data() + position_;
    position_ += std::min(left, options_.batch_size);
    return {first, first + std::min(left, options_.batch_size)};
  }

  friend void describe(Fields& fields, Sampler& self) {
    std::size_t size = self.size_;
    unsigned ranks = self.options_.ranks;
    fields("size", size);
    fields("ranks", ranks);
    if (fields.loading() && (size != self.size_ || ranks != self.options_.ranks)) {
      core::fail(ErrorKind::mismatch,
                 {"the sampler has ", self.size_, " samples for ", self.options_.ranks,
                  " rank(s), but the saved one had ", size, " for ", ranks});
    }
    fields("shuffle", self.options_.shuffle);
    fields("seed", self.options_.seed);
    fields("epoch", self.epoch_);
    fields("position", self.position_);
    if (fields.loading()) self.order_.clear();
  }

 private:
  std::size_t size_;
  SamplerOptions options_;
  std::uint64_t epoch_ = 0;
  std::size_t position_ = 0;  ///< In this rank's samples.
  std::vector<std::int64_t> order_;
};

}  // namespace sealift
