// What each kernel costs, as the dry device counts it: the bytes that it reads and writes, the
// FLOPs of its matrix products, and any workspace that is large enough to matter.
#include <algorithm>

#include "base/integers.h"
#include "device/cpu/cpu_device.h"
#include "kernels/activation.h"
#include "kernels/copy.h"
#include "kernels/cpu/workspace.h"
#include "kernels/cross_entropy.h"
#include "kernels/embed.h"
#include "kernels/norm.h"
#include "kernels/rotary.h"
#include "kernels/sum.h"
#include "kernels/update.h"

namespace megalith {
namespace {

constexpr int64_t kCublasAllowance = 32 * kMiB;

double traffic(const Tensor& x) { return static_cast<double>(x.bytes()); }
double traffic(const Destination& to) { return traffic(to.tensor) * (to.adds() ? 2 : 1); }

double traffic(const AttentionOperands& all) {
  return traffic(all.q) + traffic(all.k) + traffic(all.v) + traffic(all.out) +
         traffic(all.log_sums);
}

double traffic(const UpdateOperands& all) {
  return traffic(all.gradient) + 2 * traffic(all.master) + traffic(all.rounded);
}

template <class... Operands>
double bytes(const Operands&... operands) {
  return (traffic(operands) + ...);
}

/// Of one product of queries and keys, with every segment as long as the longest.
double score_flops(const AttentionOperands& operands) {
  const int64_t twice_the_mean_keys =
      2 * operands.key_segments.longest - operands.query_segments.longest + 1;
  return static_cast<double>(operands.q.size()) * static_cast<double>(twice_the_mean_keys);
}

/// An allowance, since only cuDNN knows: its fp32 sums, and the scores that its repeatable backward
/// pass keeps for as many sequences as fit in a sixteenth of the card.
int64_t cuda_workspace(const Hardware& card, const AttentionOperands& operands, bool backward) {
  const int64_t sums = operands.log_sums.bytes();
  if (!backward || operands.q.type() == DType::kF32 || operands.dropout) return sums;
  const int64_t sums_of_gradients = 2 * sums + operands.q.size() * size_of(DType::kF32);
  if (card.fast_attention) return sums_of_gradients;
  const int64_t length = operands.query_segments.longest;
  const int64_t row_bytes = operands.heads() * length * size_of(operands.q.type());
  const int64_t sequences =
      std::min(operands.query_segments.count(), card.memory_bytes / 16 / length / row_bytes);
  return sums_of_gradients + sequences * length * row_bytes;
}

void take_workspace(DryDevice& device, const AttentionOperands& operands, bool backward) {
  const Hardware& hardware = device.hardware();
  device.workspace(hardware.kind == DeviceKind::kCpu
                       ? workspace_bytes(CpuDevice(hardware.threads), operands, backward)
                       : cuda_workspace(hardware, operands, backward));
}

}  // namespace

void Gemm::run(DryDevice& device) const {
  device.workspace(device.kind() == DeviceKind::kCpu
                       ? workspace_bytes(CpuDevice(device.hardware().threads), *this)
                       : kCublasAllowance);
  device.count_launch(bytes(a, b, c, bias, residual),
                      2 * static_cast<double>(c.tensor.size()) * static_cast<double>(depth()));
}

void Attention::run(DryDevice& device) const {
  take_workspace(device, operands, false);
  device.count_launch(bytes(operands), 2 * score_flops(operands));
}

void AttentionBackward::run(DryDevice& device) const {
  take_workspace(device, operands, true);
  // The scores again, and four gradients.
  device.count_launch(bytes(operands, out_gradient, q_gradient, k_gradient, v_gradient),
                      5 * score_flops(operands));
}

void Fill::run(DryDevice& device) const { device.count_launch(bytes(out)); }

void FillNormal::run(DryDevice& device) const { device.count_launch(bytes(out)); }

void Copy::run(DryDevice& device) const { device.count_launch(bytes(from, to)); }

void SumColumns::run(DryDevice& device) const { device.count_launch(bytes(x, sums)); }

void SumAll::run(DryDevice& device) const { device.count_launch(bytes(x)); }

void Embed::run(DryDevice& device) const { device.count_launch(2 * bytes(out)); }

void EmbedBackward::run(DryDevice& device) const { device.count_launch(3 * bytes(out_gradient)); }

void Norm::run(DryDevice& device) const { device.count_launch(bytes(x, out)); }

void NormBackward::run(DryDevice& device) const {
  device.count_launch(bytes(x, out_gradient, x_gradient));
}

void Activate::run(DryDevice& device) const { device.count_launch(bytes(x, out)); }

void ActivateBackward::run(DryDevice& device) const {
  device.count_launch(2 * bytes(x_then_gradient, gradient_then_out));
}

void Rotate::run(DryDevice& device) const { device.count_launch(2 * bytes(x)); }

void Dropout::run(DryDevice& device) const { device.count_launch(bytes(x, residual, out)); }

void SummariseLogits::run(DryDevice& device) const { device.count_launch(bytes(logits)); }

void CrossEntropy::run(DryDevice& device) const { device.count_launch(2 * bytes(logits)); }

void AdamUpdate::run(DryDevice& device) const {
  device.count_launch(bytes(operands) + 2 * bytes(first_moment, second_moment));
}

void SgdUpdate::run(DryDevice& device) const {
  device.count_launch(bytes(operands) + 2 * bytes(velocity));
}

}  // namespace megalith
