#include "base/fp8.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/integers.h"

namespace megalith {
namespace {

constexpr uint32_t kFp8Sign = 0x80;
constexpr uint32_t kFp8Nan = 0x7f;
constexpr uint32_t kE5M2Infinity = 0x7c;

struct Fp8Format {
  int fraction_bits;
  int min_exponent;  ///< Of its normal numbers.
  uint32_t largest_code;
};

Fp8Format fp8_format(DType type) {
  return type == DType::kE4M3 ? Fp8Format{3, -6, 0x7e} : Fp8Format{2, -14, 0x7b};
}

}  // namespace

uint8_t to_fp8(float value, DType type) {
  if (std::isnan(value)) return kFp8Nan;
  const auto [fraction_bits, min_exponent, largest_code] = fp8_format(type);
  const uint32_t bits = std::min(magnitude_bits(value), magnitude_bits(0x1p16F));
  const int input_exponent = static_cast<int>(bits >> 23) - 127;
  const int exponent = std::max(input_exponent, min_exponent);
  const int dropped = std::min(23 - fraction_bits + exponent - input_exponent, 31);
  const uint32_t steps = round_off((bits & 0x7fffff) | 0x800000, dropped);
  const uint32_t code = (static_cast<uint32_t>(exponent - min_exponent) << fraction_bits) + steps;
  return (std::signbit(value) ? kFp8Sign : 0) | std::min(code, largest_code);
}

float from_fp8(uint8_t code, DType type) {
  using Limits = std::numeric_limits<float>;
  const auto [fraction_bits, min_exponent, largest_code] = fp8_format(type);
  const uint32_t bits = code & ~kFp8Sign;
  const uint32_t above_least = std::max(bits >> fraction_bits, 1U) - 1;
  float magnitude = std::ldexp(static_cast<float>(bits - (above_least << fraction_bits)),
                               min_exponent + static_cast<int>(above_least) - fraction_bits);
  if (bits > largest_code)
    magnitude = bits == kE5M2Infinity ? Limits::infinity() : Limits::quiet_NaN();
  return (code & kFp8Sign) != 0 ? -magnitude : magnitude;
}

}  // namespace megalith
