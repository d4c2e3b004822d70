#pragma once

#include <array>
#include <exception>
#include <functional>
#include <sealift/error.hpp>

namespace sealift {

/// The processes that train together.
struct Ranks {
  unsigned rank = 0;
  unsigned count = 1;
  /// Replaces each value by its minimum over all ranks: an all-reduce, as with MPI_MIN. It is
  /// called only on the caller's thread.
  std::function<void(std::span<std::int64_t>)> minimum = {};
};

namespace core {

using Votes = std::array<i64, 3>;

inline std::exception_ptr failure_of(FunctionRef<void()> work) {
  try {
    work();
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }
}

/// Runs `work` on every rank, and returns the least of each of their votes. If it throws on one
/// rank it throws on all, so that none goes on alone and waits for the others.
inline Votes together(const Ranks& ranks, const char* doing, FunctionRef<void(Votes&)> work) {
  Votes votes{};
  const std::exception_ptr failure = failure_of([&] { work(votes); });
  i64 all[] = {failure ? ranks.rank : ranks.count, votes[0], votes[1], votes[2]};
  const std::exception_ptr unheard = failure_of([&] {
    if (ranks.count > 1) ranks.minimum(all);
  });
  if (failure || unheard) std::rethrow_exception(failure ? failure : unheard);
  if (all[0] < ranks.count) {
    fail(ErrorKind::invalid, {doing, " failed on rank ", all[0], ", whose own error says why"});
  }
  return {all[1], all[2], all[3]};
}

}  // namespace core
}  // namespace sealift
