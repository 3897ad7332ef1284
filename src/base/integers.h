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

inline constexpr int64_t kKiB = 1024;
inline constexpr int64_t kMiB = 1024 * kKiB;
inline constexpr int64_t kGiB = 1024 * kMiB;

}  // namespace megalith
