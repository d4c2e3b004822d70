#pragma once

#include <sealift/io/system.hpp>

namespace sealift::core {

/// The memory that one load may allocate. Sizes in a message are claims, so each is charged here
/// before anything is allocated for it.
class Budget {
 public:
  /// 0 stands for the machine's memory.
  explicit Budget(u64 bytes) : limit_(bytes != 0 ? bytes : system::physical_memory()) {}

  void require(u64 count, u64 unit = 1) const {
    u64 bytes = 0;
    if (__builtin_mul_overflow(count, unit, &bytes) || bytes > limit_ - spent_) refuse();
  }
  void charge(u64 count, u64 unit = 1) {
    require(count, unit);
    spent_ += count * unit;
  }
  void refund(u64 bytes) { spent_ -= bytes; }

 private:
  [[noreturn]] SEALIFT_COLD void refuse() const {
    fail(ErrorKind::limit,
         {"the message needs more than the ", limit_,
          " bytes of memory allowed; raise max_bytes, map the file, or read a part of it"});
  }

  u64 limit_;
  u64 spent_ = 0;
};

}  // namespace sealift::core
