// A GEMM for cuBLASLt, and its form: the properties on which the choice of algorithm depends.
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
  Tensor a_scale;  ///< These two are fp32 [1, 1], and only for FP8 operands.
  Tensor b_scale;

  bool is_in_place() const { return addend.data() == out.data(); }
};

/// All zeros for an absent operand.
struct MatrixForm {
  DType type = DType::kF32;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t stride = 0;
  uint32_t alignment = 0;  ///< Of its address, capped at 256 bytes.

  auto operator<=>(const MatrixForm&) const = default;
};

/// A GEMM that accumulates in place has the same form as one that overwrites.
struct GemmForm {
  MatrixForm a, b, addend, bias, out;
  bool transpose_a, transpose_b;
  int multiprocessors = 0;  ///< How many the GEMM may use; 0 for all.

  auto operator<=>(const GemmForm&) const = default;

  /// These names are stored in checkpoints.
  std::string name() const;
};

GemmForm form_of(const CublasGemm& gemm);

}  // namespace megalith
