// The two 8-bit floats. E4M3 reaches 448, and E5M2, with a bit less of precision, 57,344.
#pragma once

#include <cstdint>
#include <cstring>

#include "base/dtype.h"
#include "base/host_device.h"

namespace megalith {

constexpr bool is_fp8(DType type) { return type == DType::kE4M3 || type == DType::kE5M2; }

/// Rounds to nearest even. Values that are too large saturate, and NaN stays NaN.
uint8_t to_fp8(float value, DType type);
float from_fp8(uint8_t code, DType type);

/// The bits of the absolute value. They sort by magnitude, with NaN above infinity.
MEGALITH_HOST_DEVICE inline uint32_t magnitude_bits(float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return bits & 0x7fffffff;
}

/// The smallest power-of-two scale, at least 2^-100, that brings amax into the type's range. With a
/// power of two, a value's rounding does not depend on the other values unless it is far smaller. A
/// non-finite amax gives NaN, so that the GEMM propagates it.
MEGALITH_HOST_DEVICE inline float fp8_scale(uint32_t amax_bits, DType type) {
  constexpr uint32_t kInfinityBits = 0x7f800000;
  constexpr uint32_t kNanBits = 0x7fc00000;
  constexpr uint32_t kMinExponent = 127 - 100;
  // Each type's maximum is 1.75 times a power of two. The addition carries into the exponent if the
  // mantissa is above 1.75.
  const uint32_t exponent = (amax_bits + 0x1fffff) >> 23;
  const uint32_t top = type == DType::kE4M3 ? 8 : 15;
  uint32_t bits = (exponent > kMinExponent + top ? exponent - top : kMinExponent) << 23;
  if (amax_bits >= kInfinityBits) bits = kNanBits;
  float scale = 0;
  memcpy(&scale, &bits, sizeof scale);
  return scale;
}

}  // namespace megalith
