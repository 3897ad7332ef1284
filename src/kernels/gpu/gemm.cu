#include "kernels/gemm.h"

#include "kernels/gpu/grid.h"
#include "kernels/gpu/libraries.h"

namespace megalith {
namespace {

using namespace gpu;

template <class T>
void finish_gemm(GpuDevice& device, const Tensor& unbiased, const Gemm& call) {
  const auto sums = matrix<float>(unbiased);
  const auto bias = matrix<T>(call.bias);
  const auto addend = matrix<T>(call.c.adds() ? call.c.tensor : call.residual);
  const auto out = matrix<T>(call.c.tensor);
  for_each_group(device, unbiased.shape(), [=] __device__(int64_t row, int64_t column) {
    const Group biased = sums.load(row, column) + (bias ? bias.load(0, column) : Group{});
    out.store(row, column, addend ? biased + addend.load(row, column) : biased);
  });
}

/// Runs the bare GEMM into fp32 workspace, so that the result is still rounded only once.
void multiply_then_add(GpuDevice& device, const Gemm& call, const GemmScales& scales) {
  const Tensor& out = call.c.tensor;
  const int64_t bytes = out.size() * size_of(DType::kF32);
  auto* workspace = static_cast<std::byte*>(device.workspace(kGemmWorkspaceBytes + bytes));
  const Tensor unbiased = Tensor::borrow(workspace + kGemmWorkspaceBytes, DType::kF32, out.shape());
  const Gemm bare = {call.a, call.transpose_a, call.b, call.transpose_b, {unbiased}};
  if (!try_library_gemm(device, bare, scales, workspace)) fail_on_gpu("run a GEMM");
  with_type(out.type(), [&]<class T>(T) { finish_gemm<T>(device, unbiased, call); });
}

void multiply(GpuDevice& device, const Gemm& call, const GemmScales& scales) {
  if (!try_library_gemm(device, call, scales, device.workspace(kGemmWorkspaceBytes)))
    multiply_then_add(device, call, scales);
}

}  // namespace

void Gemm::run(GpuDevice& device) const { multiply(device, *this, {}); }

void Fp8Gemm::run(GpuDevice& device) const { multiply(device, gemm, {a_scale, b_scale}); }

}  // namespace megalith
