#pragma once

#include <sealift/format/layout.hpp>
#include <sealift/pipeline/crew.hpp>

#include "print.hpp"

namespace sealift::cli {

/// Cuts the work on a list of tensors into numbered tasks: a piece of a large tensor, or several
/// small ones. Its own size doesn't depend on theirs.
class Tasks {
 public:
  /// `stored` is how many bytes the tensors are views of.
  explicit Tasks(u64 stored) : stored_(stored) {}

  /// Adds the next tensor, to be taken `piece` items at a time.
  void add(u64 count, u64 item_size, u64 piece) {
    u64 bytes = 0;
    if (__builtin_mul_overflow(count, item_size, &bytes) ||
        __builtin_add_overflow(bytes_, bytes, &bytes_) ||
        (bytes_ >> 32 != 0 && bytes_ / 1024 > stored_)) {
      fail(ErrorKind::limit,
           {"expanded or overlapping views make over 4 GiB of values, more than ",
            "1024 times the ", stored_, " bytes stored; pick another part with --at"});
    }
    const bool is_small = bytes < chunk_size && count <= piece;
    if (!is_small || room_ <= bytes) {
      starts_.push_back({size_, tensors_.size()});
      size_ += is_small ? 1 : (count - 1) / piece + 1;
      room_ = is_small ? chunk_size : 0;
    }
    if (is_small) room_ -= bytes;
    tensors_.push_back({count, piece});
  }

  u64 bytes() const { return bytes_; }

  /// Each thread holds a piece, so their number is kept low.
  void run(Crew::Work work) const {
    Crew::run(size_, std::min(8U, thread_count(bytes_, false, 0)), false, work);
  }

  void for_each_piece(u64 task,
                      FunctionRef<void(std::size_t tensor, u64 first, u64 count)> visit) const {
    const auto next = std::ranges::upper_bound(starts_, task, {}, &Start::task);
    const std::size_t end = next == starts_.end() ? tensors_.size() : next->tensor;
    for (std::size_t i = next[-1].tensor; i < end; ++i) {
      const auto [count, piece] = tensors_[i];
      const u64 first = (task - next[-1].task) * piece;
      if (count != 0) visit(i, first, std::min(piece, count - first));
    }
  }

 private:
  struct Start {
    u64 task;
    std::size_t tensor;
  };
  struct Tensor {
    u64 count;
    u64 piece;
  };

  u64 stored_;
  Table<Start> starts_;
  Table<Tensor> tensors_;
  u64 size_ = 0;
  u64 bytes_ = 0;
  u64 room_ = 0;  ///< For more small tensors in the last task.
};

}  // namespace sealift::cli
