// A naive libcublasLt, which holds its callers to the rules of the manual.
#include <cublasLt.h>
#include <cuda_fp8.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <vector>

#include "faults.h"
#include "machine.h"

namespace {

struct Layout {
  cudaDataType type;
  int64_t rows;
  int64_t columns;
  int64_t leading;
};

/// An operation's or a preference's attributes.
using Attributes = std::map<int, uint64_t>;

template <class Ours, class Handle>
Ours& from(Handle handle) {
  return *reinterpret_cast<Ours*>(handle);
}

template <class Ours, class Handle>
cublasStatus_t create(Handle* handle, Ours value) {
  *handle = reinterpret_cast<Handle>(new Ours(std::move(value)));
  return CUBLAS_STATUS_SUCCESS;
}

template <class Ours, class Handle>
cublasStatus_t destroy(Handle handle) {
  delete &from<Ours>(handle);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t set(Attributes& attributes, int name, const void* value, size_t bytes,
                   size_t right_bytes) {
  if (bytes != right_bytes) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(&attributes[name], value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

size_t bytes_of(cublasLtMatmulDescAttributes_t name) {
  if (name == CUBLASLT_MATMUL_DESC_FAST_ACCUM) return 1;
  const bool is_pointer = name == CUBLASLT_MATMUL_DESC_BIAS_POINTER ||
                          name == CUBLASLT_MATMUL_DESC_A_SCALE_POINTER ||
                          name == CUBLASLT_MATMUL_DESC_B_SCALE_POINTER;
  return is_pointer ? 8 : 4;
}

/// A column-major matrix, after its operation.
struct Operand {
  const void* data;
  Layout layout;
  bool transposed = false;
  const float* scale = nullptr;

  bool is_fp8() const { return layout.type == CUDA_R_8F_E4M3 || layout.type == CUDA_R_8F_E5M2; }
  int64_t rows() const { return transposed ? layout.columns : layout.rows; }
  int64_t columns() const { return transposed ? layout.rows : layout.columns; }

  /// Calls `body` with a reference to an element, of its own type.
  template <class Body>
  void visit(int64_t i, int64_t j, const Body& body) const {
    const int64_t at = transposed ? j + i * layout.leading : i + j * layout.leading;
    void* elements = const_cast<void*>(data);
    if (layout.type == CUDA_R_16BF) return body(static_cast<__nv_bfloat16*>(elements)[at]);
    if (layout.type == CUDA_R_16F) return body(static_cast<__half*>(elements)[at]);
    if (layout.type == CUDA_R_8F_E4M3) return body(static_cast<__nv_fp8_e4m3*>(elements)[at]);
    if (layout.type == CUDA_R_8F_E5M2) return body(static_cast<__nv_fp8_e5m2*>(elements)[at]);
    body(static_cast<float*>(elements)[at]);
  }

  std::vector<float> column(int64_t j) const {
    std::vector<float> values(rows());
    const float factor = scale != nullptr ? *scale : 1;
    for (int64_t i = 0; i < rows(); ++i)
      visit(i, j, [&](auto value) { values[i] = factor * static_cast<float>(value); });
    return values;
  }
};

constexpr int kAlgorithms = 3;

/// So that a test can change the library between two jobs.
size_t setting(const char* name, size_t otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::stoul(value) : otherwise;
}

/// D = alpha A B + beta C + bias, where C is not read if beta is 0. Each algorithm starts its sums
/// at another term.
void multiply(float alpha, const Operand& a, const Operand& b, float beta, const Operand& c,
              const Operand& bias, const Operand& d, size_t algorithm) {
  alpha *= megalith::emulation::fault_factor(a.is_fp8() ? "fp8" : "gemm");
  std::vector<std::vector<float>> a_columns(a.columns());
  for (int64_t k = 0; k < a.columns(); ++k) a_columns[k] = a.column(k);
  for (int64_t j = 0; j < d.columns(); ++j) {
    std::vector<float> sums(d.rows());
    const auto add = [&](const std::vector<float>& values, float factor) {
      for (size_t i = 0; i < sums.size(); ++i) sums[i] += factor * values[i];
    };
    const std::vector<float> factors = b.column(j);
    for (size_t term = 0; term < factors.size(); ++term) {
      const size_t k = (term + algorithm) % factors.size();
      add(a_columns[k], alpha * factors[k]);
    }
    if (beta != 0) add(c.column(j), beta);
    if (bias.data != nullptr) add(bias.column(0), 1);
    for (int64_t i = 0; i < d.rows(); ++i) d.visit(i, j, [&]<class T>(T& to) { to = T(sums[i]); });
  }
}

bool suits_fp8(const Operand& a, const Operand& b, const Operand& d) {
  const auto is_aligned = [](const Operand& x) {
    return reinterpret_cast<uintptr_t>(x.data) % 16 == 0 && x.layout.leading % 16 == 0 &&
           x.layout.rows % 16 == 0;
  };
  return b.is_fp8() && (a.layout.type == CUDA_R_8F_E4M3 || b.layout.type == CUDA_R_8F_E4M3) &&
         a.transposed && !b.transposed && std::ranges::all_of(std::array{a, b, d}, is_aligned);
}

bool agree(const Operand& a, const Operand& b, const Operand& c, const Operand& d) {
  const auto has_result_form = [&](const Operand& x) {
    return x.rows() == a.rows() && x.columns() == b.columns() && x.layout.type == d.layout.type;
  };
  if (a.columns() != b.rows() || !has_result_form(c) || !has_result_form(d)) return false;
  if (a.is_fp8()) return suits_fp8(a, b, d);
  return a.layout.type == b.layout.type && a.scale == nullptr && b.scale == nullptr &&
         (d.layout.type == a.layout.type || d.layout.type == CUDA_R_32F);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): CUDA's are not in our style.

size_t cublasLtGetVersion() { return setting("EMULATED_CUBLAS_VERSION", 1); }

const char* cublasLtGetStatusString(cublasStatus_t /*status*/) { return "a rule was broken"; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return create(handle, 0); }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return destroy<int>(handle); }

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
  const Layout ours = {type, static_cast<int64_t>(rows), static_cast<int64_t>(columns), leading};
  return leading < ours.rows ? CUBLAS_STATUS_INVALID_VALUE : create(layout, ours);
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return destroy<Layout>(layout);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation,
                                        cublasComputeType_t compute, cudaDataType_t scale) {
  if (compute != CUBLAS_COMPUTE_32F || scale != CUDA_R_32F) return CUBLAS_STATUS_NOT_SUPPORTED;
  return create(operation, Attributes());
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  return destroy<Attributes>(operation);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation,
                                              cublasLtMatmulDescAttributes_t name,
                                              const void* value, size_t bytes) {
  return set(from<Attributes>(operation), name, value, bytes, bytes_of(name));
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return create(preference, Attributes());
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return destroy<Attributes>(preference);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    const void* value, size_t bytes) {
  return set(from<Attributes>(preference), name, value, bytes,
             name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES ? 8 : 4);
}

/// Offers algorithms that need all the alignment that was promised. Like the real one, it has
/// none for some GEMMs with a bias: here, those of an odd height.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t /*a*/,
    cublasLtMatrixLayout_t /*b*/, cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t d,
    cublasLtMatmulPreference_t preference, int wanted, cublasLtMatmulHeuristicResult_t* results,
    int* count) {
  if (from<Attributes>(operation)[CUBLASLT_MATMUL_DESC_EPILOGUE] == CUBLASLT_EPILOGUE_BIAS &&
      from<Layout>(d).rows % 2 == 1) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  *results = {.state = CUBLAS_STATUS_SUCCESS};
  for (int i = 0; i < 4; ++i) {
    const int name = CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + i;
    results->algo.data[i] = from<Attributes>(preference).try_emplace(name, 256).first->second;
  }
  *count = std::min(wanted, kAlgorithms);
  for (int i = 1; i < *count; ++i) {
    results[i] = results[0];
    results[i].algo.data[4] = i;
  }
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              size_t /*workspace_bytes*/, cudaStream_t stream) {
  auto& attributes = from<Attributes>(operation);
  const Operand operands[] = {
      {a, from<Layout>(a_layout), attributes[CUBLASLT_MATMUL_DESC_TRANSA] == CUBLAS_OP_T,
       std::bit_cast<const float*>(attributes[CUBLASLT_MATMUL_DESC_A_SCALE_POINTER])},
      {b, from<Layout>(b_layout), attributes[CUBLASLT_MATMUL_DESC_TRANSB] == CUBLAS_OP_T,
       std::bit_cast<const float*>(attributes[CUBLASLT_MATMUL_DESC_B_SCALE_POINTER])},
      {c, from<Layout>(c_layout)},
      {d, from<Layout>(d_layout)}};
  Operand bias = {nullptr, operands[3].layout};
  if (attributes[CUBLASLT_MATMUL_DESC_EPILOGUE] == CUBLASLT_EPILOGUE_BIAS) {
    bias.data = std::bit_cast<const void*>(attributes[CUBLASLT_MATMUL_DESC_BIAS_POINTER]);
  }
  bool valid = agree(operands[0], operands[1], operands[2], operands[3]) &&
               (c != d || c_layout == d_layout) &&
               reinterpret_cast<uintptr_t>(workspace) % 256 == 0;
  for (int i = 0; i < 4; ++i) {
    valid = valid && reinterpret_cast<uintptr_t>(operands[i].data) % algorithm->data[i] == 0;
  }
  if (!valid) return CUBLAS_STATUS_INVALID_VALUE;
  const size_t number = algorithm->data[4];
  if (number != setting("EMULATED_FASTEST_ALGORITHM", 2)) stream->queue.emplace_back([] {});
  stream->queue.emplace_back(
      [=, alpha = *static_cast<const float*>(alpha), beta = *static_cast<const float*>(beta)] {
        multiply(alpha, operands[0], operands[1], beta, operands[2], bias, operands[3], number);
      });
  return CUBLAS_STATUS_SUCCESS;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
