// Matrix multiplication (GEMM).
#pragma once

#include "kernels/launch.h"

namespace megalith {

/// c = a · b + bias + residual, summed in fp32. Every matrix may have a stride.
struct Gemm {
  Tensor a;  ///< [m, k], or [k, m] if transposed.
  bool transpose_a = false;
  Tensor b;  ///< [k, n], or [n, k] if transposed.
  bool transpose_b = false;
  Destination c;    ///< [m, n], of a's type or fp32.
  Tensor bias;      ///< Optional [1, n], of c's type.
  Tensor residual;  ///< Optional [m, n], of c's type; not when c is added to.

  int64_t depth() const { return transpose_a ? a.rows() : a.columns(); }

  /// The label in a profile: which operands are transposed, and the shape of the linear layer's
  /// weight or weight gradient, which does not vary with the number of tokens.
  std::string form() const;

  MEGALITH_KERNEL;
};

/// Runs GEMMs whose results do not overlap, with the bits that each has on its own. The threads
/// take whole small GEMMs, and wait for each other only once.
void run_together(CpuDevice& device, std::span<const Gemm> calls);

/// The same on a dry device that stands for a CPU.
void run_together(DryDevice& device, std::span<const Gemm> calls);

/// The workspace that run_together() takes on this CPU.
int64_t workspace_bytes(const CpuDevice& device, std::span<const Gemm> calls);

/// A Gemm of FP8 operands: a is [m, k] and b is [n, k], and kFp8Multiple divides n and k. At most
/// one is E5M2. The result is bf16, or fp32 without a bias. A GPU's tensor cores accumulate with
/// less precision than fp32.
struct Fp8Gemm {
  Gemm gemm;
  Tensor a_scale;
  Tensor b_scale;

  /// The label of the Gemm that it replaces in a linear layer.
  std::string form() const;

  MEGALITH_KERNEL;
};

}  // namespace megalith
