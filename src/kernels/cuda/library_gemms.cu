// GEMMs in cuBLASLt, and grouped GEMMs in CUTLASS.
#include "device/cuda/cublas.h"
#include "kernels/cuda/cutlass/grouped.h"
#include "kernels/gpu/libraries.h"
#include "kernels/gpu/matrix.h"
#include "kernels/grouped_gemm.h"

namespace megalith::gpu {

bool try_library_gemm(GpuDevice& device, const Gemm& call, const GemmScales& scales,
                      void* workspace) {
  const auto& [a, transpose_a, b, transpose_b, c, bias, residual] = call;
  const Tensor& addend = c.adds() ? c.tensor : residual;
  const CublasGemm gemm = {a,    transpose_a, b,        transpose_b, addend,
                           bias, c.tensor,    scales.a, scales.b};
  Cublas& cublas = as_cuda(device).cublas();
  // Some of the library's kernels read the bias in vectors whatever its address, and some forms
  // have no kernel with a bias at all.
  if (bias) return is_vector_aligned(bias.data()) && cublas.try_multiply(gemm, workspace);
  cublas.multiply(gemm, workspace);
  return true;
}

bool try_library_gemms(GpuDevice& device, const GemmTable& table, void* workspace) {
  return try_cutlass(table, workspace, kCutlassWorkspaceBytes, as_cuda(device).stream());
}

}  // namespace megalith::gpu
