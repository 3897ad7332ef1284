// Ranges of indices, and how they are divided among ranks.
#pragma once

#include <algorithm>
#include <cstdint>

namespace megalith {

/// The range [first, first + count).
struct Extent {
  int64_t first = 0;
  int64_t count = 0;

  /// From `begin` up to but not including `after`.
  static Extent between(int64_t begin, int64_t after) { return {begin, after - begin}; }

  int64_t end() const { return first + count; }
  bool operator==(const Extent&) const = default;
};

/// The intersection of two ranges. Its count is 0 if they are disjoint.
inline Extent overlap(const Extent& a, const Extent& b) {
  const int64_t first = std::max(a.first, b.first);
  return {first, std::max<int64_t>(std::min(a.end(), b.end()) - first, 0)};
}

/// Part number `index` of `parts` near-equal parts.
struct Share {
  int64_t index = 0;
  int64_t parts = 1;

  /// This part of [0, total). If that does not divide evenly, the first parts get one more.
  Extent of(int64_t total) const {
    const int64_t extra = total % parts;
    return {index * (total / parts) + std::min(index, extra),
            total / parts + (index < extra ? 1 : 0)};
  }
};

}  // namespace megalith
