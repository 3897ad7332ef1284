#include "kernels/gemm.h"

#include "base/error.h"
#include "device/cpu/cpu_device.h"
#include "device/cuda/workspaces.h"
#include "kernels/cpu/workspace.h"
#include "kernels/operands.h"

namespace megalith {

using namespace operand_rules;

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
  expect(!bias || is(bias, out, {1, n}), "Gemm's bias is one row of its result");
  expect(!residual || (is_view(residual, out, {m, n}) && !c.adds()),
         "Gemm's residual is like its result, which it overwrites");
}

void Gemm::run(DryDevice& device) const {
  device.workspace(device.kind() == DeviceKind::kCpu
                       ? workspace_bytes(CpuDevice(device.hardware().threads), *this)
                       : kCublasWorkspaceBytes);
  device.count_launch(bytes(a, b, c, bias, residual),
                      2 * static_cast<double>(c.tensor.size()) * static_cast<double>(depth()));
}

}  // namespace megalith
