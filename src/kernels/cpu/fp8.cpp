// FP8 is no faster on the CPU. It is emulated with a GPU's rounding, to show the effect on a run.
#include "kernels/fp8.h"

#include <algorithm>
#include <array>
#include <span>

#include "base/fp8.h"
#include "base/integers.h"
#include "device/cpu/cpu_device.h"
#include "kernels/gemm.h"

namespace megalith {
namespace {

/// The value of each FP8 code. These are exact in bf16, since the scale is a power of two.
std::array<uint16_t, 256> bf16_by_code(DType type, const Tensor& scale) {
  std::array<uint16_t, 256> numbers{};
  for (int code = 0; code < 256; ++code)
    numbers[code] = to_bf16(from_fp8(code, type) * *scale.data<float>());
  return numbers;
}

/// A new bf16 tensor of scale * codes.
Tensor fp8_as_bf16(CpuDevice& device, const Tensor& codes, const Tensor& scale) {
  const std::array numbers = bf16_by_code(codes.type(), scale);
  Tensor out = device.empty(DType::kBF16, codes.shape());
  device.run_tasks(codes.rows(), 0, [&](int64_t row, float* /*scratch*/) {
    std::ranges::transform(std::span(codes.data<uint8_t>(row), codes.columns()),
                           out.data<uint16_t>(row), [&](uint8_t code) { return numbers[code]; });
  });
  return out;
}

}  // namespace

void ToFp8::run(CpuDevice& device) const {
  const DType type = out.type();
  uint16_t largest = 0;
  for (const uint16_t bits : std::span(x.data<uint16_t>(), x.size()))
    largest = std::max<uint16_t>(largest, bits & 0x7fff);
  const float scale = *out.scale.data<float>() = fp8_scale(uint32_t{largest} << 16, type);

  constexpr int64_t kStrip = 64;
  const int64_t rows = std::max(x.rows(), out.transposed.columns());
  device.run_tasks(divide_up(rows, kStrip), 0, [&](int64_t strip, float* /*scratch*/) {
    for (int64_t j = 0; j < x.columns(); ++j) {
      for (int64_t i = strip * kStrip; i < std::min(rows, (strip + 1) * kStrip); ++i) {
        const bool exists = i < x.rows();
        const uint8_t code = exists ? to_fp8(from_bf16(*x.data<uint16_t>(i, j)) / scale, type) : 0;
        if (out.values && exists) *out.values.data<uint8_t>(i, j) = code;
        if (out.transposed) *out.transposed.data<uint8_t>(j, i) = code;
      }
    }
  });
}

void SumFp8Columns::run(CpuDevice& device) const {
  const std::array numbers = bf16_by_code(x.transposed.type(), x.scale);
  device.run_tasks(x.transposed.rows(), 0, [&](int64_t column, float* /*scratch*/) {
    float sum = 0;
    for (const uint8_t code : std::span(x.transposed.data<uint8_t>(column), x.transposed.columns()))
      sum += from_bf16(numbers[code]);
    float& to = *sums.tensor.data<float>(0, column);
    to = sums.adds() ? to + sum : sum;
  });
}

void Fp8Gemm::run(CpuDevice& device) const {
  Gemm widened = gemm;
  widened.a = fp8_as_bf16(device, gemm.a, a_scale);
  widened.b = fp8_as_bf16(device, gemm.b, b_scale);
  widened.run(device);
}

}  // namespace megalith
