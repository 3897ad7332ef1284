// Sums of fp32 terms without rounding, which no order of the terms can change.
//
// An exact sum is a row of int64 words. The first counts the terms that were not finite. The others
// are the digits of a fixed-point number that spans all of fp32's range, with room for the carries
// of 2^39 terms. Exact sums are added word by word, so an ordinary all-reduce sums them over ranks.
#pragma once

#include <cmath>
#include <cstring>
#include <vector>

#include "base/host_device.h"
#include "kernels/launch.h"

namespace megalith {
namespace exact_sum {

inline constexpr int kDigitBits = 24;
inline constexpr int kNonFinite = 0;
inline constexpr int kFirstDigit = 1;  ///< It counts units of 2^-149, the smallest fp32 number.
inline constexpr int kWords = 13;

MEGALITH_HOST_DEVICE inline void add(float term, int64_t* sum) {
  uint32_t bits = 0;
  memcpy(&bits, &term, sizeof bits);
  const uint32_t exponent = bits >> 23 & 0xff;
  if (exponent == 0xff) {
    ++sum[kNonFinite];
    return;
  }
  const int64_t mantissa = (bits & 0x7fffff) | (exponent > 0 ? 0x800000 : 0);
  const uint32_t lowest_bit = exponent > 0 ? exponent - 1 : 0;
  const int64_t shifted = mantissa << lowest_bit % kDigitBits;
  const int64_t sign = bits >> 31 == 0 ? 1 : -1;
  int64_t* digits = sum + kFirstDigit + lowest_bit / kDigitBits;
  digits[0] += sign * (shifted % (1 << kDigitBits));
  digits[1] += sign * (shifted >> kDigitBits);
}

/// NaN if a term was not finite.
MEGALITH_HOST_DEVICE inline double value(const int64_t* sum) {
  if (sum[kNonFinite] != 0) return NAN;
  double units = 0;
  for (int i = kWords - 1; i >= kFirstDigit; --i)
    units = units * (1 << kDigitBits) + static_cast<double>(sum[i]);
  return units * 0x1p-149;
}

/// A new [count, kWords] tensor of empty sums.
inline Tensor zeros(Device& device, int64_t count) {
  Tensor sums = device.empty(DType::kI64, {count, kWords});
  device.upload(std::vector<int64_t>(sums.size()).data(), sums);
  return sums;
}

}  // namespace exact_sum

/// Adds a function of each element to an exact sum. Short runs of elements are first summed in
/// fp32. No run crosses a multiple of kRun in the elements' numbers, so a buffer gives the same sum
/// whole as in parts that are cut there.
struct AddExactly {
  static constexpr int64_t kRun = 128;
  enum class Terms { kValues, kSquares, kMagnitudes, kRoots };  ///< Roots of the magnitudes.

  Tensor x;
  Terms terms = Terms::kValues;
  Tensor total;       ///< [1, exact_sum::kWords]
  int64_t first = 0;  ///< The number of the first element.

  MEGALITH_KERNEL;
};

/// The value of each exact sum.
struct RoundExactSums {
  Tensor sums;    ///< [count, exact_sum::kWords]
  Tensor values;  ///< fp64 [1, count]

  MEGALITH_KERNEL;
};

}  // namespace megalith
