#include "base/dtype.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "base/integers.h"

namespace megalith {
namespace {

struct Description {
  std::string_view name;
  int64_t bytes;
};

// In the order of DType.
constexpr std::array<Description, 8> kTypes = {{{"fp32", 4},
                                                {"bf16", 2},
                                                {"fp16", 2},
                                                {"fp64", 8},
                                                {"int64", 8},
                                                {"uint8", 1},
                                                {"e4m3", 1},
                                                {"e5m2", 1}}};

constexpr uint32_t kSignBit = 0x80000000;
constexpr uint32_t kExponentGap = (127U - 15U) << 23;  // Between the biases of fp32 and fp16.

}  // namespace

int64_t size_of(DType type) { return kTypes.at(static_cast<size_t>(type)).bytes; }

std::string_view name_of(DType type) { return kTypes.at(static_cast<size_t>(type)).name; }

bool is_compute_type(DType type) {
  return type == DType::kF32 || type == DType::kBF16 || type == DType::kF16;
}

uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::isnan(value) ? (bits >> 16) | 0x40 : round_off(bits, 16);
}

float from_bf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

uint16_t to_f16(float value) {
  const uint32_t sign = (std::bit_cast<uint32_t>(value) & kSignBit) >> 16;
  const float magnitude = std::fabs(value);
  if (std::isnan(value)) return sign | 0x7e00;
  if (magnitude >= 65520.0F) return sign | 0x7c00;
  if (magnitude < 0x1p-14F) {
    return sign | static_cast<uint32_t>(std::nearbyint(magnitude * 0x1p24F));
  }
  return sign | round_off(std::bit_cast<uint32_t>(magnitude) - kExponentGap, 13);
}

float from_f16(uint16_t bits) {
  const uint32_t magnitude = bits & 0x7fffU;
  uint32_t wide = (magnitude << 13) + kExponentGap;
  if (magnitude >= 0x7c00) wide += kExponentGap;  // Infinity or NaN.
  if (magnitude < 0x0400) wide = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  return std::bit_cast<float>(wide | ((uint32_t{bits} << 16) & kSignBit));
}

void widen(const void* from, DType type, float* to, int64_t count) {
  expect(is_compute_type(type), "only compute types are widened");
  if (type == DType::kF32) {
    std::memcpy(to, from, count * sizeof(float));
    return;
  }
  for (int64_t i = 0; i < count; ++i) {
    uint16_t bits = 0;
    std::memcpy(&bits, static_cast<const char*>(from) + i * sizeof bits, sizeof bits);
    to[i] = type == DType::kBF16 ? from_bf16(bits) : from_f16(bits);
  }
}

void narrow(const float* from, void* to, DType type, int64_t count) {
  expect(is_compute_type(type), "floats are narrowed to compute types only");
  if (type == DType::kF32) {
    std::memcpy(to, from, count * sizeof(float));
    return;
  }
  for (int64_t i = 0; i < count; ++i) {
    const uint16_t bits = type == DType::kBF16 ? to_bf16(from[i]) : to_f16(from[i]);
    std::memcpy(static_cast<char*>(to) + i * sizeof bits, &bits, sizeof bits);
  }
}

}  // namespace megalith
