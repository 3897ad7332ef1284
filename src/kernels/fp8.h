// FP8 matrices, the operands of an Fp8Gemm. Their tensors are aligned to 16 bytes.
//
// Scaling is per tensor and current, not delayed, so there is no amax history: a kernel that writes
// FP8 makes two passes, the first to find the largest magnitude. It rounds through bf16, so it
// gives the same bits as the bf16 kernel followed by ToFp8. The CPU only emulates FP8, and runs
// exactly those two kernels.
#pragma once

#include "kernels/launch.h"

namespace megalith {

/// Every dimension of an FP8 GEMM, except the tokens, must be a multiple of this.
inline constexpr int64_t kFp8Multiple = 16;

/// The matrix is scale * values. An FP8 GEMM sums along the rows of both operands, so a sum over
/// tokens needs the transposed copy. Either copy may be absent.
struct Fp8Matrix {
  Tensor values;
  Tensor transposed;  ///< Its rows are padded with zeros to a multiple of kFp8Multiple.
  Tensor scale;       ///< fp32 [1, 1], as fp8_scale() chooses it.

  enum Copies { kValues, kTransposed, kBoth };

  static Fp8Matrix empty(Device& device, DType type, Shape shape, Copies copies);

  explicit operator bool() const { return static_cast<bool>(scale); }
  DType type() const { return (values ? values : transposed).type(); }
  bool has_shape(Shape shape) const;

  /// The parts that the weight gradient needs.
  Fp8Matrix without_values() const { return {{}, transposed, scale}; }
};

struct ToFp8 {
  Tensor x;  ///< bf16
  Fp8Matrix out;

  MEGALITH_KERNEL;
};

/// SumColumns, from the transposed copy.
struct SumFp8Columns {
  Fp8Matrix x;
  Destination sums;  ///< fp32 [1, columns]

  MEGALITH_KERNEL;
};

}  // namespace megalith
