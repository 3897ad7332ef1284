#include "kernels/attention.h"

#include <algorithm>

#include "base/error.h"
#include "device/cpu/cpu_device.h"
#include "device/cuda/workspaces.h"
#include "kernels/cpu/workspace.h"
#include "kernels/operands.h"

namespace megalith {

using namespace operand_rules;

namespace {

double bytes_of(const AttentionOperands& all) {
  return bytes(all.q, all.k, all.v, all.distance_bias, all.out, all.log_sums);
}

double mean_keys_seen(const AttentionOperands& operands) {
  const auto keys = static_cast<double>(operands.key_segments.longest);
  if (!operands.sight.is_causal) return keys;
  const auto queries = static_cast<double>(operands.query_segments.longest);
  const auto window = static_cast<double>(operands.sight.window);
  const double most = window > 0 ? std::min(window, keys) : keys;
  // The first query falls so many keys short of that, and each of the next one fewer.
  const double shortfall = std::max(0.0, most - (keys - queries + 1));
  return most - shortfall * (shortfall + 1) / 2 / queries;
}

/// Of one product of queries and keys, with every segment as long as the longest.
double score_flops(const AttentionOperands& operands) {
  return 2 * static_cast<double>(operands.q.size()) * mean_keys_seen(operands);
}

int64_t cuda_workspace(const Hardware& /*card*/, const Attention& pass) {
  return pass.operands.log_sums.bytes();
}

/// An allowance, since only cuDNN knows: its fp32 sums, and the scores that its repeatable backward
/// pass keeps for as many sequences as it has room for.
int64_t cuda_workspace(const Hardware& card, const AttentionBackward& pass) {
  const AttentionOperands& operands = pass.operands;
  const int64_t sums = operands.log_sums.bytes();
  if (operands.q.type() == DType::kF32 || operands.dropout || operands.distance_bias) {
    // Our own kernels keep a part of the bias's gradient for each tile of 64 queries.
    const int64_t tiles = operands.q.rows() / 64 + operands.query_segments.count();
    return sums + tiles * pass.bias_gradient.tensor.bytes();
  }
  const int64_t sums_of_gradients = 2 * sums + operands.q.size() * size_of(DType::kF32);
  if (card.fast_attention) return sums_of_gradients;
  const int64_t length = operands.query_segments.longest;
  const int64_t row_bytes =
      operands.heads() * operands.key_segments.longest * size_of(operands.q.type());
  const int64_t sequences =
      std::min(operands.query_segments.count(),
               most_cudnn_score_bytes(card.memory_bytes) / length / row_bytes);
  return sums_of_gradients + sequences * length * row_bytes;
}

template <class Pass>
void take_workspace(DryDevice& device, const Pass& pass) {
  const Hardware& hardware = device.hardware();
  device.workspace(hardware.kind == DeviceKind::kCpu
                       ? workspace_bytes(CpuDevice(hardware.threads), pass)
                       : cuda_workspace(hardware, pass));
}

}  // namespace

void AttentionOperands::check() const {
  expect(is_real_view(q) && is_view(k, q.type(), v.shape()) && is_view(v, q.type(), k.shape()),
         "attention's keys and values are alike, and of the queries' type");
  expect(head_size > 0 && k.columns() % head_size == 0 && q.columns() % k.columns() == 0,
         "attention's key/value heads divide its query heads");
  expect(query_segments.count() > 0 && query_segments.count() == key_segments.count() &&
             (!sight.is_causal || q.rows() <= k.rows()),
         "attention has keys for each segment of queries");
  expect(scale > 0, "attention is given a scale");
  expect(sight.window == 0 || (sight.window > 0 && sight.is_causal), "a window looks back");
  expect(dropout.fits(q) && (!dropout || !sight.is_causal || q.rows() == k.rows()),
         "attention's dropout fits");
  expect(!distance_bias || is_view(distance_bias, kF32, {distance_bias.rows() | 1, heads()}),
         "attention's bias reaches equally far both ways, for each head");
  expect(is_like(out, q) && is(log_sums, kF32, {q.rows(), heads()}), "attention's results fit");
}

void Attention::check() const { operands.check(); }

void Attention::run(DryDevice& device) const {
  take_workspace(device, *this);
  device.count_launch(bytes_of(operands), 2 * score_flops(operands));
}

void AttentionBackward::check() const {
  operands.check();
  const Tensor& q = operands.q;
  const Shape keys = operands.k.shape();
  expect(!operands.sight.is_causal || q.rows() == keys.rows, "a key/value cache has no gradient");
  expect(
      !bias_gradient.tensor || is_view(bias_gradient.tensor, kF32, operands.distance_bias.shape()),
      "the gradient of attention's bias is like the bias");
  expect(is_like(out_gradient, q) && is_view(q_gradient, q.type(), q.shape()) &&
             is_view(k_gradient, q.type(), keys) && is_view(v_gradient, q.type(), keys),
         "attention's gradients are like their tensors");
}

void AttentionBackward::run(DryDevice& device) const {
  take_workspace(device, *this);
  // The scores again, and four gradients.
  device.count_launch(
      bytes_of(operands) + bytes(out_gradient, q_gradient, k_gradient, v_gradient, bias_gradient),
      5 * score_flops(operands));
}

}  // namespace megalith
