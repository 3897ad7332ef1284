#include "kernels/gemm.h"

#include "base/error.h"
#include "base/fp8.h"
#include "device/cpu/cpu_device.h"
#include "kernels/fp8.h"
#include "kernels/operands.h"

namespace megalith {

using namespace operand_rules;

namespace {

void check_epilogue(const Gemm& call) {
  const Tensor& c = call.c.tensor;
  expect(!call.bias || spans(call.bias, c.type(), c), "Gemm's bias is one row of its result");
  expect(!call.residual || (is_view(call.residual, c.type(), c.shape()) && !call.c.adds()),
         "Gemm's residual is like its result, which it overwrites");
}

void count_gemm(DryDevice& device, const Gemm& call) {
  device.count_launch(
      bytes(call.a, call.b, call.c, call.bias, call.residual),
      2 * static_cast<double>(call.c.tensor.size()) * static_cast<double>(call.depth()));
}

}  // namespace

std::string Gemm::form() const {
  const Shape weight = transpose_a ? c.tensor.shape() : b.shape();
  return fmt::format("{}{} {}x{}", transpose_a ? 'T' : 'N', transpose_b ? 'T' : 'N', weight.rows,
                     weight.columns);
}

void Gemm::check() const {
  const auto [m, n] = c.tensor.shape();
  const int64_t k = depth();
  const DType out = c.tensor.type();
  expect(is_real_view(a) && a.shape() == (transpose_a ? Shape{k, m} : Shape{m, k}) &&
             is_view(b, a.type(), transpose_b ? Shape{n, k} : Shape{k, n}),
         "Gemm multiplies [m, k] by [k, n] of one type");
  expect(out == a.type() || out == kF32, "Gemm writes its operands' type or fp32");
  check_epilogue(*this);
}

void run_together(DryDevice& device, std::span<const Gemm> calls) {
  device.workspace(workspace_bytes(CpuDevice(device.hardware().threads), calls));
  for (const Gemm& call : calls) count_gemm(device, call);
}

void Gemm::run(DryDevice& device) const {
  if (device.kind() == DeviceKind::kCpu) return run_together(device, {this, 1});
  device.workspace(kGemmWorkspaceBytes);
  count_gemm(device, *this);
}

std::string Fp8Gemm::form() const {
  const auto [n, k] = gemm.b.shape();
  if (gemm.a.type() == kE4M3) return gemm.form();
  if (gemm.c.tensor.type() == kBF16) return fmt::format("NN {}x{}", k, n);
  return fmt::format("TN {}x{}", gemm.a.rows(), n);
}

void Fp8Gemm::check() const {
  const auto& [a, transpose_a, b, transpose_b, c, bias, residual] = gemm;
  const auto [m, n] = c.tensor.shape();
  const int64_t k = a.columns();
  expect(!transpose_a && transpose_b && is(a, a.type(), {m, k}) && is(b, b.type(), {n, k}) &&
             n % kFp8Multiple == 0 && k % kFp8Multiple == 0,
         "Fp8Gemm multiplies the rows of [m, k] by those of [n, k]");
  expect(is_fp8(a.type()) && is_fp8(b.type()) && (a.type() == kE4M3 || b.type() == kE4M3) &&
             is(a_scale, kF32, {1, 1}) && is(b_scale, kF32, {1, 1}),
         "Fp8Gemm's operands are FP8 with a scale, and not both E5M2");
  expect(c.tensor.type() == kBF16 || (c.tensor.type() == kF32 && !bias),
         "Fp8Gemm writes bf16, or fp32 without a bias");
  check_epilogue(gemm);
}

void Fp8Gemm::run(DryDevice& device) const {
  Gemm counted = gemm;
  if (device.kind() == DeviceKind::kCpu) {
    counted.a = device.empty(kBF16, gemm.a.shape());
    counted.b = device.empty(kBF16, gemm.b.shape());
  }
  counted.run(device);
}

}  // namespace megalith
