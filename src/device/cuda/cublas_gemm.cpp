#include "device/cuda/cublas_gemm.h"

#include <fmt/format.h>

namespace megalith {
namespace {

MatrixForm matrix_form(const Tensor& matrix) {
  if (!matrix) return {};
  const uintptr_t address = reinterpret_cast<uintptr_t>(matrix.data()) | 256;
  return {matrix.type(), matrix.rows(), matrix.columns(), matrix.stride(),
          static_cast<uint32_t>(address & -address)};
}

}  // namespace

std::string GemmForm::name() const {
  std::string text = {transpose_a ? 'T' : 'N', transpose_b ? 'T' : 'N'};
  for (const auto& [type, rows, columns, stride, alignment] : {a, b, addend, bias, out}) {
    text += rows == 0
                ? " -"
                : fmt::format(" {}:{}x{}/{}@{}", name_of(type), rows, columns, stride, alignment);
  }
  return multiprocessors == 0 ? text : fmt::format("{} on {}", text, multiprocessors);
}

GemmForm form_of(const CublasGemm& gemm) {
  return {matrix_form(gemm.a),
          matrix_form(gemm.b),
          gemm.is_in_place() ? MatrixForm() : matrix_form(gemm.addend),
          matrix_form(gemm.bias),
          matrix_form(gemm.out),
          gemm.transpose_a,
          gemm.transpose_b};
}

}  // namespace megalith
