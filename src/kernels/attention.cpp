#include "kernels/attention.h"

#include <algorithm>

#include "base/error.h"
#include "device/cpu/cpu_device.h"
#include "kernels/cudnn_route.h"
#include "kernels/onednn_route.h"
#include "kernels/operands.h"

namespace megalith {

using namespace operand_rules;

namespace {

double bytes_of(const AttentionOperands& all) {
  return bytes(all.q, all.k, all.v, all.relative_bias, all.out, all.lse, all.largest_scores);
}

double mean_keys_seen(const AttentionOperands& operands) {
  const auto keys = static_cast<double>(operands.key_segments.longest);
  if (!operands.mask.is_causal) return keys;
  const auto queries = static_cast<double>(operands.query_segments.longest);
  const auto window = static_cast<double>(operands.mask.window);
  const double most = window > 0 ? std::min(window, keys) : keys;
  // The first query sees this many keys fewer, and each later query one more than the one before.
  const double shortfall = std::max(0.0, most - (keys - queries + 1));
  return most - shortfall * (shortfall + 1) / 2 / queries;
}

/// The FLOPs of one q · k GEMM, taking every segment to be as long as the longest.
double score_flops(const AttentionOperands& operands) {
  return 2 * static_cast<double>(operands.q.size()) * mean_keys_seen(operands);
}

/// Our own backward kernels keep a partial bias gradient for each tile of 64 queries.
int64_t own_gpu_workspace(const AttentionBackward& pass) {
  const AttentionOperands& operands = pass.operands;
  const int64_t tiles = operands.q.rows() / 64 + operands.query_segments.count();
  return operands.lse.bytes() + tiles * pass.bias_gradient.tensor.bytes();
}

/// Also records why the vendor's library would not be used.
void take_workspace_for(DryDevice& device, const AttentionBackward& pass,
                        const AttentionProblem& problem) {
  if (device.kind() == DeviceKind::kXpu) {
    const OnednnRoute route = route_to_onednn(device.hardware(), problem);
    device.workspace(route.fallback.empty() ? route.workspace_bytes : own_gpu_workspace(pass));
    if (!route.fallback.empty()) device.attention_fallback() = route.fallback;
    return;
  }
  const CudnnRoute route = route_to_cudnn(device.hardware(), problem);
  const bool uses_cudnn = pass.out_gradient ? route.has_backward : route.has_forward;
  device.workspace(uses_cudnn ? route.workspace_bytes : own_gpu_workspace(pass));
  if (!route.has_backward) device.attention_fallback() = route.fallback;
}

/// Without gradients, `pass` is the forward pass.
void take_gpu_workspace(DryDevice& device, const AttentionBackward& pass) {
  AttentionProblem problem = problem_of(pass.operands);
  take_workspace_for(device, pass, problem);
  if (!device.has_ragged_batches()) return;
  // The longest sequences may be too long for cuDNN; shorter ones then need the most workspace.
  problem.is_ragged = true;
  do {
    take_workspace_for(device, pass, problem);
    problem.longest_queries = divide_up(problem.longest_queries, 2);
    problem.longest_keys = divide_up(problem.longest_keys, 2);
  } while (std::min(problem.longest_queries, problem.longest_keys) >= kMinLibraryLength);
}

template <class Pass>
void take_workspace(DryDevice& device, const Pass& pass, const AttentionBackward& as_backward) {
  if (device.kind() != DeviceKind::kCpu) return take_gpu_workspace(device, as_backward);
  device.workspace(workspace_bytes(CpuDevice(device.hardware().threads), pass));
}

}  // namespace

void AttentionOperands::check() const {
  expect(is_real_view(q) && is_view(k, q.type(), v.shape()) && is_view(v, q.type(), k.shape()),
         "attention's keys and values are alike, and of the queries' type");
  expect(head_size > 0 && k.columns() % head_size == 0 && q.columns() % k.columns() == 0,
         "attention's key/value heads divide its query heads");
  expect(query_segments.count() > 0 && query_segments.count() == key_segments.count() &&
             (!mask.is_causal || q.rows() <= k.rows()),
         "attention has keys for each segment of queries");
  expect(scale > 0, "attention is given a scale");
  expect(mask.window == 0 ||
             (mask.window > 0 &&
              (mask.is_causal || (key_segments.count() == 1 && k.rows() - q.rows() < mask.window))),
         "a sliding window has a causal mask, or one segment all of whose keys are seen");
  expect(dropout.fits(q) && (!dropout || !mask.is_causal || q.rows() == k.rows()),
         "attention's dropout fits");
  expect(!relative_bias || is_view(relative_bias, kF32, {relative_bias.rows() | 1, heads()}),
         "attention's bias reaches equally far both ways, for each head");
  expect(!alibi || (!relative_bias && alibi.first_head + heads() <= alibi.heads),
         "ALiBi has a slope for each head, and is the only bias");
  expect(cap >= 0, "attention's soft cap is positive");
  expect(is_like(out, q) && is(lse, kF32, {q.rows(), heads()}) &&
             (!largest_scores || is_like(largest_scores, lse)),
         "attention's results fit");
}

void Attention::check() const { operands.check(); }

void Attention::run(DryDevice& device) const {
  take_workspace(device, *this, {operands});
  device.count_launch(bytes_of(operands), 2 * score_flops(operands));
}

void AttentionBackward::check() const {
  operands.check();
  const Tensor& q = operands.q;
  const Shape keys = operands.k.shape();
  expect(!operands.mask.is_causal || q.rows() == keys.rows, "a KV cache has no gradient");
  expect(
      !bias_gradient.tensor || is_view(bias_gradient.tensor, kF32, operands.relative_bias.shape()),
      "the gradient of attention's bias is like the bias");
  expect(is_like(out_gradient, q) && is_view(q_gradient, q.type(), q.shape()) &&
             is_view(k_gradient, q.type(), keys) && is_view(v_gradient, q.type(), keys),
         "attention's gradients are like their tensors");
}

void AttentionBackward::run(DryDevice& device) const {
  take_workspace(device, *this, *this);
  // Five GEMMs: the recomputed scores, and four gradients.
  device.count_launch(
      bytes_of(operands) + bytes(out_gradient, q_gradient, k_gradient, v_gradient, bias_gradient),
      5 * score_flops(operands));
}

void MergeAttention::check() const {
  expect(is(out, kF32, out.shape()) && is(lse, kF32, {out.rows(), lse.columns()}) &&
             out.columns() % lse.columns() == 0,
         "MergeAttention has a log-sum-exp for each query and head");
  expect(is_like(other_out, out) && is_like(other_lse, lse),
         "MergeAttention joins results that are alike");
}

void MergeAttention::run(DryDevice& device) const { device.count_launch(3 * bytes(out, lse)); }

}  // namespace megalith
