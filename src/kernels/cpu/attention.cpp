// The forward pass of attention, with an online softmax over blocks of keys.
#include "kernels/attention.h"

#include <algorithm>
#include <cmath>

#include "device/cpu/cpu_device.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention.cpp"
#include "kernels/cpu/targets.h"

#include <hwy/foreach_target.h>

#include "kernels/cpu/attention-inl.h"

HWY_BEFORE_NAMESPACE();
namespace megalith::HWY_NAMESPACE {
namespace {

using namespace attention_parts;

HWY_INLINE void scale_result(const HeadGroup& group, int64_t lane, Floats factor) {
  float* result = group.scratch().result + lane;
  const int64_t end = group.operands().head_size * kPanel;
  for (int64_t i = 0; i < end; i += kPanel) store(load(result + i) * factor, result + i);
}

/// One step of the online softmax for a vector of queries: turns scores into weights relative to
/// the running maximum, and rescales the earlier sums to match.
HWY_INLINE void weigh(const HeadGroup& group, Keys keys, int64_t lane, Floats& largest,
                      Floats& sum) {
  float* scores = group.scratch().scores + lane;
  const float* factors = group.scratch().factors;
  const int64_t end = keys.count * kPanel;
  Floats top = largest;
#pragma GCC unroll 4
  for (int64_t i = 0; i < end; i += kPanel) top = hn::Max(top, load(scores + i));
  Floats block_sum = splat(0);
  for (int64_t i = 0; i < end; i += kPanel) {
    const Floats weight = exponential(load(scores + i) - top);
    block_sum += weight;
    store(factors != nullptr ? weight * load(factors + lane + i) : weight, scores + i);
  }
  if (!keys.is_first_block) {
    const Floats shrink = exponential(largest - top);
    scale_result(group, lane, shrink);
    block_sum = hn::MulAdd(sum, shrink, block_sum);
  }
  largest = top;
  sum = block_sum;
}

void raise_largest_scores(const Tensor& all, const Queries& queries, const Floats (&largest)[2]) {
  float lanes[kPanel];
  store(largest[0], lanes);
  store(largest[1], lanes + kLanes);
  for (int64_t i = 0; i < queries.count(); ++i) {
    float& so_far = *all.data<float>(queries.box.row + i, queries.head);
    so_far = std::max(so_far, lanes[i]);
  }
}

void attend(const HeadGroup& group, const Queries& queries) {
  const int64_t halves = divide_up(queries.count(), kLanes);
  Floats largest[2] = {splat(kHidden), splat(kHidden)};
  Floats sums[2] = {splat(0), splat(0)};
  group.for_keys(queries, [&](Keys keys) HWY_ATTR {
    for (int64_t i = 0; i < halves; ++i) weigh(group, keys, i * kLanes, largest[i], sums[i]);
    group.add_to_result(group.scratch().values, queries, keys, group.scratch().scores);
  });
  float lse[kPanel];
  for (int64_t i = 0; i < halves; ++i) {
    scale_result(group, i * kLanes, splat(1) / sums[i]);
    store(largest[i] + hn::Log(kFloats, sums[i]), lse + i * kLanes);
  }
  group.scatter_result(group.operands().out, queries);
  for (int64_t i = 0; i < queries.count(); ++i) {
    *group.operands().lse.data<float>(queries.box.row + i, queries.head) = lse[i];
  }
  if (const Tensor& all = group.operands().largest_scores)
    raise_largest_scores(all, queries, largest);
}

void attend_by_head(CpuDevice& device, const AttentionOperands& operands) {
  for_head_groups(device, operands, AttentionPass::kForward, [](const HeadGroup& group) HWY_ATTR {
    group.for_heads([&](int64_t head) HWY_ATTR {
      group.for_queries(head, [&](const Queries& queries) HWY_ATTR { attend(group, queries); });
    });
  });
}

/// A single query, as in generation, would fill one lane of each vector. The heads that share keys
/// therefore pose as the queries of one head, which changes no bits.
void attend_with_heads_as_queries(CpuDevice& device, const AttentionOperands& all) {
  const int64_t size = all.head_size;
  const int64_t heads = all.heads() / all.key_value_heads();
  const int64_t keys = all.mask.window > 0 ? std::min(all.mask.window, all.k.rows()) : all.k.rows();
  int64_t offsets[2][2] = {{0, heads}, {0, keys}};
  const auto attend_group = [&](int64_t index, float* memory) HWY_ATTR {
    const auto heads_of = [&](const Tensor& x, int64_t width) {
      return Tensor::borrow(x.data(0, index * heads * width), x.type(), {heads, width});
    };
    const Box seen{all.k.rows() - keys, index * size, {keys, size}};
    const AttentionOperands own{.q = heads_of(all.q, size),
                                .k = all.k.slice(seen),
                                .v = all.v.slice(seen),
                                .head_size = size,
                                .mask = {.is_causal = false},
                                .scale = all.scale,
                                .query_segments = {Tensor::borrow(offsets[0], DType::kI64, {2, 1})},
                                .key_segments = {Tensor::borrow(offsets[1], DType::kI64, {2, 1})},
                                .out = heads_of(all.out, size),
                                .lse = heads_of(all.lse, 1),
                                .cap = all.cap};
    const HeadGroup group(own, 0, 0, Scratch(all, AttentionPass::kForward, memory));
    group.for_queries(0, [&](const Queries& queries) HWY_ATTR { attend(group, queries); });
  };
  device.run_tasks(all.key_value_heads(), Scratch(all, AttentionPass::kForward, nullptr).size,
                   attend_group);
}

void attention(CpuDevice& device, const Attention& call) {
  const AttentionOperands& in = call.operands;
  const bool is_plain = !in.has_bias() && !in.dropout && !in.largest_scores;
  if (in.q.rows() == 1 && is_plain) return attend_with_heads_as_queries(device, in);
  attend_by_head(device, in);
}

int64_t forward_workspace(const CpuDevice& device, const Attention& call) {
  return scratch_bytes(device, call.operands, AttentionPass::kForward);
}

}  // namespace
}  // namespace megalith::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace megalith {
MEGALITH_DISPATCH(Attention, attention)

HWY_EXPORT(forward_workspace);
int64_t workspace_bytes(const CpuDevice& device, const Attention& call) {
  return HWY_DYNAMIC_DISPATCH(forward_workspace)(device, call);
}

// This is cheap next to the attention that produced its operands, so it has no SIMD code.
void MergeAttention::run(CpuDevice& device) const {
  const int64_t head_size = out.columns() / lse.columns();
  device.run_tasks(out.rows(), 0, [&](int64_t query, float* /*scratch*/) {
    for (int64_t head = 0; head < lse.columns(); ++head) {
      float& own = *lse.data<float>(query, head);
      const float other = *other_lse.data<float>(query, head);
      const float share = 1 / (1 + std::exp(other - own));
      const float other_share = 1 / (1 + std::exp(own - other));
      auto* sums = out.data<float>(query, head * head_size);
      const auto* terms = other_out.data<float>(query, head * head_size);
      for (int64_t i = 0; i < head_size; ++i) sums[i] = share * sums[i] + other_share * terms[i];
      own = std::max(own, other) + std::log1p(std::exp(-std::abs(own - other)));
    }
  });
}

}  // namespace megalith
#endif
