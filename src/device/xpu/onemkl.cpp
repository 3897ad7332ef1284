#include "device/xpu/onemkl.h"

#include <mkl_service.h>

#include <oneapi/mkl/blas.hpp>

#include "base/error.h"

namespace megalith {
namespace {

template <class In, class Out>
void multiply_as(XpuDevice& device, const XpuGemm& gemm) {
  using oneapi::mkl::transpose;
  const auto& [a, transpose_a, b, transpose_b, out, adds] = gemm;
  const auto order = [](bool is_transposed) {
    return is_transposed ? transpose::trans : transpose::nontrans;
  };
  oneapi::mkl::blas::row_major::gemm(
      device.sycl_queue(), order(transpose_a), order(transpose_b), out.rows(), out.columns(),
      transpose_a ? a.rows() : a.columns(), 1.0F, a.data<In>(), a.stride(), b.data<In>(),
      b.stride(), adds ? 1.0F : 0.0F, out.data<Out>(), out.stride());
}

}  // namespace

std::string onemkl_version() {
  MKLVersion version{};
  mkl_get_version(&version);
  return fmt::format("oneMKL {}.{}", version.MajorVersion, version.UpdateVersion);
}

void make_onemkl_reproducible() {
  // On a GPU any branch but OFF has this effect. The user's MKL_CBWR may have chosen one.
  if (mkl_cbwr_get(MKL_CBWR_BRANCH) != MKL_CBWR_BRANCH_OFF) return;
  if (mkl_cbwr_set(MKL_CBWR_AUTO) != MKL_CBWR_SUCCESS)
    fail("oneMKL was used before it could be made reproducible; set MKL_CBWR=AUTO");
}

void multiply_in_onemkl(XpuDevice& device, const XpuGemm& gemm) {
  using oneapi::mkl::bfloat16;
  const DType in = gemm.a.type();
  const DType out = gemm.out.type();
  expect(out != DType::kF16, "oneMKL writes bf16 or fp32");
  if (out == DType::kBF16) return multiply_as<bfloat16, bfloat16>(device, gemm);
  if (in == DType::kBF16) return multiply_as<bfloat16, float>(device, gemm);
  if (in == DType::kF16) return multiply_as<sycl::half, float>(device, gemm);
  multiply_as<float, float>(device, gemm);
}

}  // namespace megalith
