#pragma once

#include "dtypes.hpp"

namespace sealift::cli {

/// How the values of two tensors differ. They compare as numbers, except that NaN equals NaN.
struct Tally {
  u64 differing = 0;
  u64 non_finite = 0;  ///< Those of them with a NaN or an infinity, which the maxima leave out.
  double max_absolute = 0;
  double max_relative = 0;  ///< To the larger of the two magnitudes.

  void add(const Tally& other) {
    differing += other.differing;
    non_finite += other.non_finite;
    max_absolute = std::max(max_absolute, other.max_absolute);
    max_relative = std::max(max_relative, other.max_relative);
  }

  void add_gap(double gap, double scale) {
    max_absolute = std::max(max_absolute, gap);
    if (gap > max_relative * scale) max_relative = gap / scale;
  }
};

inline bool is_same_number(double a, double b) {
  return a == b || (std::isnan(a) && std::isnan(b));
}

/// Counts without branches, for the usual block that raises neither maximum. False for any other.
SEALIFT_VECTORIZED bool tally_quickly(const double* a, const double* b, std::size_t count,
                                      Tally& tally) {
  u64 differing = 0;
  u64 passes = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const double gap = std::abs(a[i] - b[i]);
    const double scale = std::max(std::abs(a[i]), std::abs(b[i]));
    differing += gap != 0 ? 1 : 0;
    passes +=
        (gap <= tally.max_absolute ? 1 : 0) + (gap <= tally.max_relative * scale ? u64{1} : 0);
  }
  if (passes != 2 * count) return false;
  tally.differing += differing;
  return true;
}

inline void tally_reals(const double* a, const double* b, std::size_t count, Tally& tally) {
  if (tally_quickly(a, b, count, tally)) return;
  for (std::size_t i = 0; i < count; ++i) {
    const double gap = std::abs(a[i] - b[i]);
    if (std::isfinite(gap)) {
      tally.differing += gap != 0 ? 1 : 0;
      tally.add_gap(gap, std::max(std::abs(a[i]), std::abs(b[i])));
    } else if (!is_same_number(a[i], b[i])) {
      ++tally.differing;
      ++tally.non_finite;
    }
  }
}

inline void tally_complex(const double* a, const double* b, std::size_t count, Tally& tally) {
  for (std::size_t i = 0; i < count; i += 2) {
    if (is_same_number(a[i], b[i]) && is_same_number(a[i + 1], b[i + 1])) continue;
    ++tally.differing;
    if (const double gap = std::hypot(a[i] - b[i], a[i + 1] - b[i + 1]); std::isfinite(gap)) {
      tally.add_gap(gap, std::max(std::hypot(a[i], a[i + 1]), std::hypot(b[i], b[i + 1])));
    } else {
      ++tally.non_finite;
    }
  }
}

/// Items of one tensor. `dtype` is null if they are only bits.
struct Items {
  const std::byte* bytes;
  u64 size;
  const Dtype* dtype;

  const std::byte* at(u64 i) const { return bytes + i * size; }

  /// A double cannot tell large integers apart.
  __int128_t integer(u64 i) const {
    u64 bits = 0;
    std::memcpy(&bits, at(i), size);
    if (dtype->form == Dtype::Form::unsigned_integer) return bits;
    const u64 unused = 64 - 8 * size;
    return static_cast<i64>(bits << unused) >> unused;
  }
};

/// Whether tally_items() can compare two dtypes that differ.
inline bool are_comparable(const Dtype* a, const Dtype* b) {
  return a && b && (a->form == b->form || a->numbers() + b->numbers() == 2);
}

inline void tally_block(Items a, Items b, u64 first, u64 end, Tally& tally) {
  if (!a.dtype) {
    for (u64 i = first; i < end; ++i)
      tally.differing += std::memcmp(a.at(i), b.at(i), a.size) != 0 ? 1 : 0;
  } else if (a.dtype->is_integer() && b.dtype->is_integer() && std::max(a.size, b.size) == 8) {
    const auto magnitude = [](__int128_t number) { return std::abs(static_cast<double>(number)); };
    for (u64 i = first; i < end; ++i) {
      const __int128_t x = a.integer(i);
      const __int128_t y = b.integer(i);
      if (x == y) continue;
      ++tally.differing;
      tally.add_gap(magnitude(x - y), std::max(magnitude(x), magnitude(y)));
    }
  } else {
    double x[2 * 512];
    double y[2 * 512];
    const std::size_t count = (end - first) * a.dtype->numbers();
    a.dtype->widen(a.at(first), count, x);
    b.dtype->widen(b.at(first), count, y);
    (a.dtype->form == Dtype::Form::complex ? tally_complex : tally_reals)(x, y, count, tally);
  }
}

inline Tally tally_items(Items a, Items b, u64 count) {
  Tally tally;
  for (u64 first = 0, end = 0; first < count; first = end) {
    end = std::min<u64>(count, first + 512);
    if (a.dtype != b.dtype || std::memcmp(a.at(first), b.at(first), (end - first) * a.size) != 0)
      tally_block(a, b, first, end, tally);
  }
  return tally;
}

}  // namespace sealift::cli
