// Matrices in FP8, as the factors of an Fp8Gemm. Their tensors start on 16 bytes.
//
// A scale comes from the matrix itself, so there is no history to keep: a kernel that writes FP8
// passes over its operands twice, first for the largest magnitude. It rounds to bf16 on the way, so
// it gives the bits that the kernel for bf16 and then ToFp8 would. On the CPU, which only imitates
// FP8, that is just what it does, with bf16 tensors from the arena.
#pragma once

#include "kernels/launch.h"

namespace megalith {

/// Divides both sizes of whatever is multiplied in FP8, but for the tokens.
inline constexpr int64_t kFp8Multiple = 16;

/// The matrix is scale * values. A product runs along the rows of both factors, so one over the
/// tokens needs the transposed copy. Either copy may be left out.
struct Fp8Matrix {
  Tensor values;
  Tensor transposed;  ///< Zeros fill its rows up to a multiple of kFp8Multiple.
  Tensor scale;       ///< fp32 [1, 1], as fp8_scale() chooses it.

  enum Copies { kValues, kTransposed, kBoth };

  static Fp8Matrix empty(Device& device, DType type, Shape shape, Copies copies);

  explicit operator bool() const { return static_cast<bool>(scale); }
  DType type() const { return (values ? values : transposed).type(); }
  bool has_shape(Shape shape) const;

  /// All that a weight's gradient needs of it.
  Fp8Matrix without_values() const { return {{}, transposed, scale}; }
};

struct ToFp8 {
  Tensor x;  ///< bf16
  Fp8Matrix out;

  void check() const;
  void run(CpuDevice& device) const;
  void run(CudaDevice& device) const;
  void run(DryDevice& device) const;
};

/// SumColumns, from the transposed copy.
struct SumFp8Columns {
  Fp8Matrix x;
  Destination sums;  ///< fp32 [1, columns]

  void check() const;
  void run(CpuDevice& device) const;
  void run(CudaDevice& device) const;
  void run(DryDevice& device) const;
};

}  // namespace megalith
