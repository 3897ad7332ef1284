// The CPU can read the offsets, and runs an ordinary Gemm for each group.
#include "kernels/grouped_gemm.h"

#include <vector>

#include "base/error.h"
#include "base/share.h"
#include "device/cpu/cpu_device.h"
#include "kernels/copy.h"
#include "kernels/gemm.h"
#include "kernels/operands.h"
#include "kernels/sum.h"

namespace megalith {

using namespace operand_rules;

namespace {

/// One matrix for each of the groups that the offsets divide the rows of x into.
bool is_stack(const MatrixStack& stack, DType type, Shape shape, const Tensor& offsets) {
  return stack.count > 0 && is(offsets, kI64, {stack.count + 1, 1}) && stack.shape == shape &&
         stack.stride >= shape.size() &&
         is(stack.flat, type, {1, (stack.count - 1) * stack.stride + shape.size()});
}

/// CUTLASS's sizes have 32 bits.
bool are_grouped_rows(const Tensor& a, const Tensor& b) {
  return is_real(a) && is(b, a.type(), {a.rows(), b.columns()}) && a.rows() <= INT32_MAX;
}

double stack_bytes(const MatrixStack& stack) {
  return traffic(stack[0]) * static_cast<double>(stack.count);
}

double stack_bytes(const StackDestination& to) {
  return stack_bytes(to.stack) * (to.adds() ? 2 : 1);
}

void count_on_gpu(DryDevice& device, const Tensor& x, const MatrixStack& weights, double bytes) {
  device.workspace(grouped_gemm_workspace_bytes(weights.count));
  device.count_launch(
      bytes, 2 * static_cast<double>(x.rows()) * static_cast<double>(weights.shape.size()));
}

Extent group_rows(CpuDevice& /*device*/, const Tensor& offsets, int64_t group, int64_t /*rows*/) {
  return Extent::between(*offsets.data<int64_t>(group), *offsets.data<int64_t>(group + 1));
}

Extent group_rows(DryDevice& /*device*/, const Tensor& offsets, int64_t group, int64_t rows) {
  return Share{group, offsets.rows() - 1}.of(rows);
}

template <class Cpu>
void run_each_group(Cpu& device, const GroupedGemm& call) {
  std::vector<Gemm> gemms;
  for (int64_t group = 0; group < call.weights.count; ++group) {
    const auto [first, count] = group_rows(device, call.offsets, group, call.x.rows());
    if (count == 0) continue;
    const Destination out{call.out.row_range(first, count)};
    gemms.push_back({.a = call.x.row_range(first, count),
                     .b = call.weights[group],
                     .transpose_b = call.transpose_weights,
                     .c = out,
                     .bias = call.biases[group]});
  }
  run_together(device, gemms);
}

template <class Cpu>
void run_each_group(Cpu& device, const GroupedGemmWeightGradient& call) {
  std::vector<Gemm> gemms;
  for (int64_t group = 0; group < call.weights.stack.count; ++group) {
    const auto [first, count] = group_rows(device, call.offsets, group, call.x.rows());
    const Destination weight = call.weights[group];
    const Destination bias = call.biases[group];
    if (count == 0) {
      if (!weight.adds()) Fill{.out = weight.tensor}.run(device);
      if (bias.tensor && !bias.adds()) Fill{.out = bias.tensor}.run(device);
      continue;
    }
    const Tensor gradient = call.out_gradient.row_range(first, count);
    const Tensor x = call.x.row_range(first, count);
    gemms.push_back({.a = gradient, .transpose_a = true, .b = x, .c = weight});
    if (bias.tensor) SumColumns{.x = gradient, .sums = bias}.run(device);
  }
  run_together(device, gemms);
}

}  // namespace

std::string GroupedGemm::form() const {
  return Gemm{.b = weights[0], .transpose_b = transpose_weights}.form();
}

void GroupedGemm::check() const {
  const int64_t k = x.columns();
  const int64_t n = out.columns();
  expect(are_grouped_rows(x, out) &&
             is_stack(weights, x.type(), transpose_weights ? Shape{n, k} : Shape{k, n}, offsets),
         "GroupedGemm multiplies [rows, k] by a [k, n] for each group");
  expect(!biases || is_stack(biases, x.type(), {1, n}, offsets),
         "GroupedGemm's biases are one row of its result for each group");
}

void GroupedGemm::run(CpuDevice& device) const { run_each_group(device, *this); }

void GroupedGemm::run(DryDevice& device) const {
  if (device.kind() == DeviceKind::kCpu) return run_each_group(device, *this);
  count_on_gpu(device, x, weights, bytes(x, out) + stack_bytes(weights) + stack_bytes(biases));
}

std::string GroupedGemmWeightGradient::form() const {
  return Gemm{.transpose_a = true, .c = weights[0]}.form();
}

void GroupedGemmWeightGradient::check() const {
  const int64_t n = out_gradient.columns();
  expect(are_grouped_rows(x, out_gradient) &&
             is_stack(weights.stack, kF32, {n, x.columns()}, offsets) &&
             (!biases.stack || is_stack(biases.stack, kF32, {1, n}, offsets)),
         "GroupedGemmWeightGradient writes an fp32 [n, k], and perhaps a [1, n], for each group");
}

void GroupedGemmWeightGradient::run(CpuDevice& device) const { run_each_group(device, *this); }

void GroupedGemmWeightGradient::run(DryDevice& device) const {
  if (device.kind() == DeviceKind::kCpu) return run_each_group(device, *this);
  count_on_gpu(device, x, weights.stack, bytes(out_gradient, x) + stack_bytes(weights));
  if (biases.stack) device.count_launch(bytes(out_gradient) + stack_bytes(biases));
}

}  // namespace megalith
