// A matrix product for cuBLASLt, and its form: all that the choice of an algorithm knows about it.
#pragma once

#include <compare>
#include <string>

#include "device/tensor.h"

namespace megalith {

/// out = a · b + addend + bias, for row-major matrices with any stride and alignment.
struct CublasGemm {
  Tensor a;
  bool transpose_a = false;
  Tensor b;
  bool transpose_b = false;
  Tensor addend;  ///< Optional; may be `out`.
  Tensor bias;    ///< Optional.
  Tensor out;
  Tensor a_scale;  ///< These two are fp32 [1, 1], for factors in FP8 alone.
  Tensor b_scale;

  bool is_in_place() const { return addend.data() == out.data(); }
};

/// Zeros for no matrix.
struct MatrixForm {
  DType type = DType::kF32;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t stride = 0;
  uint32_t alignment = 0;  ///< Of its address, up to the 256 bytes beyond which nothing changes.

  auto operator<=>(const MatrixForm&) const = default;
};

/// A product that adds in place has the form of one that overwrites.
struct GemmForm {
  MatrixForm a, b, addend, bias, out;
  bool transpose_a, transpose_b;

  auto operator<=>(const GemmForm&) const = default;

  /// Checkpoints hold these.
  std::string name() const;
};

GemmForm form_of(const CublasGemm& gemm);

}  // namespace megalith
