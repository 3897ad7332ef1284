// Sizes and indices are signed 64-bit integers everywhere.
#pragma once

#include <cstdint>

#include "base/host_device.h"

namespace megalith {

MEGALITH_HOST_DEVICE constexpr int64_t divide_up(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

MEGALITH_HOST_DEVICE constexpr int64_t round_up(int64_t value, int64_t multiple) {
  return divide_up(value, multiple) * multiple;
}

/// Drops the low `bits` bits, rounding to the nearest even value.
constexpr uint32_t round_off(uint32_t value, int bits) {
  return (value + ((1U << (bits - 1)) - 1) + ((value >> bits) & 1)) >> bits;
}

/// The divisor of `value` that is nearest to `wanted`, for a message that offers a size that fits.
constexpr int64_t nearest_divisor(int64_t value, int64_t wanted) {
  const auto distance = [&](int64_t x) { return x > wanted ? x - wanted : wanted - x; };
  int64_t nearest = 1;
  for (int64_t low = 1; low <= value / low; ++low) {
    if (value % low != 0) continue;
    if (distance(low) < distance(nearest)) nearest = low;
    if (distance(value / low) < distance(nearest)) nearest = value / low;
  }
  return nearest;
}

inline constexpr int64_t kKiB = 1024;
inline constexpr int64_t kMiB = 1024 * kKiB;
inline constexpr int64_t kGiB = 1024 * kMiB;

}  // namespace megalith
