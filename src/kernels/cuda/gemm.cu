#include "kernels/gemm.h"

#include "device/cuda/cublas.h"
#include "kernels/cuda/grid.h"

namespace megalith {
namespace {

using namespace gpu;

template <class T>
void finish(CudaDevice& device, const Tensor& unbiased, const CublasGemm& gemm) {
  const auto sums = matrix<float>(unbiased);
  const auto bias = matrix<T>(gemm.bias);
  const auto addend = matrix<T>(gemm.addend);
  const auto out = matrix<T>(gemm.out);
  for_each_group(device, gemm.out.shape(), [=] __device__(int64_t row, int64_t column) {
    const Group biased = sums.load(row, column) + bias.load(0, column);
    out.store(row, column, addend ? biased + addend.load(row, column) : biased);
  });
}

/// Runs the GEMM without a bias into fp32 workspace, so that the result is still rounded only once.
void multiply_then_add(CudaDevice& device, const CublasGemm& gemm) {
  const int64_t bytes = gemm.out.size() * size_of(DType::kF32);
  auto* workspace = static_cast<std::byte*>(device.workspace(kCublasWorkspaceBytes + bytes));
  const std::shared_ptr<std::byte> borrowed(workspace + kCublasWorkspaceBytes, [](std::byte*) {});
  CublasGemm bare = gemm;
  bare.addend = bare.bias = {};
  bare.out = Tensor(borrowed, DType::kF32, gemm.out.shape());
  device.cublas().multiply(bare, workspace);
  with_type(gemm.out.type(), [&]<class T>(T) { finish<T>(device, bare.out, gemm); });
}

void multiply(CudaDevice& device, const Gemm& call, const Tensor& a_scale = {},
              const Tensor& b_scale = {}) {
  const auto& [a, transpose_a, b, transpose_b, c, bias, residual] = call;
  const Tensor& addend = c.adds() ? c.tensor : residual;
  const CublasGemm gemm = {a,    transpose_a, b,       transpose_b, addend,
                           bias, c.tensor,    a_scale, b_scale};
  void* workspace = device.workspace(kCublasWorkspaceBytes);
  if (!bias) return device.cublas().multiply(gemm, workspace);
  // Some of the library's kernels read the bias in vectors whatever its address, and some forms
  // have no kernel with a bias at all.
  if (is_vector_aligned(bias.data()) && device.cublas().try_multiply(gemm, workspace)) return;
  multiply_then_add(device, gemm);
}

}  // namespace

void Gemm::run(CudaDevice& device) const { multiply(device, *this); }

void Fp8Gemm::run(CudaDevice& device) const { multiply(device, gemm, a_scale, b_scale); }

}  // namespace megalith
