// The two passes of every kernel that writes FP8. `source(row, column)` returns the group that
// starts there. If the matrix is made of equal parts side by side, it returns a group of each part.
#pragma once

#include "base/fp8.h"
#include "kernels/fp8.h"
#include "kernels/gpu/reduce.h"

#if MEGALITH_HAS_FP8
#include "kernels/cuda/fp8_codes.h"
#endif

namespace megalith::gpu {

/// Calls `body` with a Bf16, which is what FP8 is made from. For a vendor without FP8, the kernels
/// that it would launch are not compiled, and so need only the declarations of the conversions.
template <class Body>
void with_fp8([[maybe_unused]] const Body& body) {
#if MEGALITH_HAS_FP8
  body(Bf16{});
#else
  fail_on_gpu("compute in FP8");
#endif
}

#if !MEGALITH_HAS_FP8
enum class Fp8Kind {};
Fp8Kind fp8_kind(DType type);
uint64_t encode(const Group& x, float factor, Fp8Kind kind);
Group decode(uint64_t codes, Fp8Kind kind);
#endif

__device__ inline float through_bf16(float x) { return static_cast<float>(static_cast<Bf16>(x)); }

/// The largest magnitude_bits() along a row of each part, for all the lanes of its warp.
template <class RowSource>
__device__ uint32_t largest_in_row(int64_t columns, const RowSource& source) {
  uint32_t largest = 0;
  walk_row(columns, [&](int64_t column) {
    const auto parts = source(column);
    for (const Group& group : parts.of) {
      for (const float x : group.values) largest = larger(largest, magnitude_bits(x));
    }
  });
  return reduce_lanes(largest, Maximum{});
}

/// Writes the scale that suits the largest of the magnitudes.
void write_fp8_scale(GpuDevice& device, const uint32_t* magnitudes, int64_t count,
                     const Fp8Matrix& out);

template <class Largest>
struct RowMagnitude {
  Largest largest;
  uint32_t* magnitudes;

  __device__ void operator()(int64_t row) const {
    const uint32_t bits = largest(row);
    if (lane() == 0) magnitudes[row] = bits;
  }
};

/// The first pass, in which a warp calls `largest(row)`. Uses the workspace.
template <class Largest>
void choose_fp8_scale(GpuDevice& device, int64_t rows, const Largest& largest,
                      const Fp8Matrix& out) {
  auto* magnitudes = static_cast<uint32_t*>(device.workspace(rows * int64_t{sizeof(uint32_t)}));
  for_each_warp(device, rows, RowMagnitude<Largest>{largest, magnitudes});
  write_fp8_scale(device, magnitudes, rows, out);
}

/// A thread takes 8 x 8 elements and transposes them in its registers. A warp takes 32 x 64, so
/// that it reads and writes whole sectors in both directions, and a block a square.
template <class Source>
struct CastSquares {
  static constexpr int64_t kSide = 128;

  Source source;
  Shape part;
  Matrix<uint8_t> values;
  Matrix<uint8_t> transposed;
  const float* scale;
  Fp8Kind kind;

  __device__ void operator()(int64_t task) const {
    constexpr int kParts = decltype(source(0, 0))::kParts;
    const int64_t square = task / kBlockThreads;
    const int64_t across = divide_up(part.columns, kSide);
    const int64_t down = warp_in_block() % 4 * 4 + lane() / 8;
    const int64_t along = warp_in_block() / 4 * 8 + lane() % 8;
    const int64_t first = square / across * kSide + down * kGroup;
    const int64_t column = square % across * kSide + along * kGroup;
    if (first >= round_up(part.rows, kFp8Multiple) || column >= part.columns) return;

    const float factor = 1 / *scale;
    uint64_t by_column[kParts][kGroup] = {};
#pragma unroll 2
    for (int i = 0; i < kGroup; ++i) {
      if (first + i >= part.rows) break;
      const auto groups = source(first + i, column);
#pragma unroll
      for (int p = 0; p < kParts; ++p) {
        const uint64_t codes = encode(groups.of[p], factor, kind);
        if (values) store(values, first + i, p * part.columns + column, codes);
#pragma unroll
        for (int j = 0; j < kGroup; ++j) by_column[p][j] |= (codes >> 8 * j & 0xff) << 8 * i;
      }
    }
    if (!transposed) return;
#pragma unroll
    for (int j = 0; j < kParts * kGroup; ++j) {
      const int p = j / kGroup;
      store(transposed, p * part.columns + column + j % kGroup, first, by_column[p][j % kGroup]);
    }
  }

  __device__ static void store(const Matrix<uint8_t>& to, int64_t i, int64_t j, uint64_t codes) {
    *reinterpret_cast<uint64_t*>(&to.at(i, j)) = codes;
  }
};

/// The second pass.
template <class Source>
void write_fp8(GpuDevice& device, Shape part, const Source& source, const Fp8Matrix& out) {
  using Cast = CastSquares<Source>;
  const int64_t squares = divide_up(part.rows, Cast::kSide) * divide_up(part.columns, Cast::kSide);
  for_each_thread(device, squares * kBlockThreads,
                  Cast{source, part, matrix<uint8_t>(out.values), matrix<uint8_t>(out.transposed),
                       out.scale.data<float>(), fp8_kind(out.type())});
}

template <class Source>
struct LargestInRow {
  Source source;
  int64_t columns;

  __device__ uint32_t operator()(int64_t row) const {
    return largest_in_row(columns, [&](int64_t column) { return source(row, column); });
  }
};

/// Both passes, over parts of this shape.
template <class Source>
void cast_to_fp8(GpuDevice& device, Shape part, const Source& source, const Fp8Matrix& out) {
  choose_fp8_scale(device, part.rows, LargestInRow<Source>{source, part.columns}, out);
  write_fp8(device, part, source, out);
}

}  // namespace megalith::gpu
