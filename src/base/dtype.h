// The element types of tensors, and the 16-bit floats as host types.
#pragma once

#include <cstdint>
#include <string_view>

namespace megalith {

enum class DType { kF32, kBF16, kF16, kF64, kI64, kU8, kE4M3, kE5M2 };

int64_t size_of(DType type);

/// "fp32", "bf16", "fp16", ...
std::string_view name_of(DType type);

/// Whether weights and activations can have this type: fp32, bf16 or fp16.
bool is_compute_type(DType type);

/// Conversions round to the nearest even value and keep infinities and NaN.
uint16_t to_bf16(float value);
uint16_t to_f16(float value);
float from_bf16(uint16_t bits);
float from_f16(uint16_t bits);

/// Converts `count` host values, which need not be aligned, between a compute type and float.
void widen(const void* from, DType type, float* to, int64_t count);
void narrow(const float* from, void* to, DType type, int64_t count);

}  // namespace megalith
