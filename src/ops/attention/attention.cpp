#include "ops/attention/attention.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "kernels/attention_sinks.h"
#include "kernels/copy.h"
#include "kernels/sum.h"
#include "ops/core/reshape.h"
#include "ops/parallel/ulysses.h"

namespace megalith {
namespace {

struct Qkv {
  Tensor q;
  Tensor k;
  Tensor v;

  /// Takes views of whichever of the three a tensor holds.
  void take_from(const Tensor& fused, Projection holds, const Heads& heads) {
    int64_t end = 0;
    const auto next = [&](int64_t width) {
      return fused.column_range(std::exchange(end, end + width), width);
    };
    if (holds.queries) q = next(heads.query_width());
    if (holds.keys) k = next(heads.key_width());
    if (holds.values) v = next(heads.key_width());
  }
};

AttentionOperands operands_of(Context& context, const Batch& batch, const AttentionSite& site,
                              const std::vector<AttentionInput>& inputs) {
  Qkv parts;
  for (const auto& [value, holds] : inputs) parts.take_from(value.tensor, holds, site.heads);
  DropoutMask dropout = site.dropout.mask(context, batch);
  dropout.origins = batch.origins;
  dropout.first_head = site.first_head;
  return {.q = parts.q,
          .k = parts.k,
          .v = parts.v,
          .head_size = site.heads.size,
          .mask = site.mask,
          .scale = site.scale,
          .query_segments = batch.segments,
          .key_segments = site.is_cross && batch.source ? batch.source->segments : batch.segments,
          .dropout = dropout,
          .out = context.device.empty_like(parts.q),
          .lse = context.device.empty(DType::kF32, {parts.q.rows(), site.heads.queries}),
          .alibi = {site.alibi_heads, site.first_head},
          .cap = site.cap};
}

/// Runs the strategy's forward pass, and notes each head's largest logit if the pass asks for it.
void run_forward(Context& context, const Batch& batch, const AttentionSite& site,
                 AttentionOperands& operands) {
  Device& device = context.device;
  const Tensor all = context.losses != nullptr ? context.losses->largest_logits : Tensor();
  if (all) {
    operands.largest_scores = device.empty_like(operands.lse);
    launch(device, Fill{operands.largest_scores, std::numeric_limits<float>::lowest()});
  }
  batch.attention->forward(device, site, operands);
  if (!all || batch.real_tokens == 0) return;
  launch(device,
         MaxColumns{operands.largest_scores.row_range(0, batch.real_tokens),
                    all.column_range(site.first_logit + site.first_head, site.heads.queries)});
}

/// The sinks of some of a site's heads.
struct SinksOfHeads {
  Parameter* all;
  Extent heads;

  Tensor own(const Tensor& of_all) const { return of_all.column_range(heads.first, heads.count); }

  /// Replaces the results instead of changing them, since FPDT keeps them.
  void add(Device& device, AttentionOperands& operands) const {
    if (all == nullptr) return;
    const Tensor out = std::exchange(operands.out, device.empty_like(operands.out));
    const Tensor lse = std::exchange(operands.lse, device.empty_like(operands.lse));
    launch(device, AddSinks{own(all->value()), out, lse, operands.out, operands.lse});
  }

  void backward(Device& device, const AttentionOperands& operands, const Tensor& gradient) const {
    if (all == nullptr || !all->is_trained()) return;
    const Tensor terms = device.empty_like(operands.lse);
    launch(device,
           AddSinksBackward{own(all->value()), operands.out, operands.lse, gradient, terms});
    launch(device,
           SumColumns{terms, {own(zero_unless_adding(device, all->gradient())), Write::kAdd}});
  }
};

/// Where the gradient of some heads' bias is added. The other heads get none here.
Destination gradient_of_heads(Device& device, const Value& bias, const Extent& heads) {
  if (!bias.tensor) return {};
  const Tensor all = zero_unless_adding(device, bias.slot->destination(device, bias.tensor));
  return {all.column_range(heads.first, heads.count), Write::kAdd};
}

/// Attention over all the tokens of the batch's segments. The site's heads are the columns
/// `own_heads` of the bias and of the sinks.
Value attend(Context& context, const Batch& batch, const AttentionSite& site,
             const std::vector<AttentionInput>& inputs, const Value& bias, Extent own_heads) {
  Device& device = context.device;
  AttentionOperands operands = operands_of(context, batch, site, inputs);
  if (bias.tensor)
    operands.relative_bias = bias.tensor.column_range(own_heads.first, own_heads.count);
  run_forward(context, batch, site, operands);
  const SinksOfHeads sinks{site.sinks, own_heads};
  sinks.add(device, operands);

  const Value out{operands.out};
  context.tape.record(out, [&device, inputs, bias, own_heads, sinks, operands, site,
                            strategy = batch.attention](const Tensor& gradient) {
    sinks.backward(device, operands, gradient);
    std::vector<Tensor> gradients;
    Qkv parts;
    for (const auto& [value, holds] : inputs)
      parts.take_from(gradients.emplace_back(device.empty_like(value.tensor)), holds, site.heads);
    strategy->backward(device, site,
                       {operands, gradient, std::move(parts.q), std::move(parts.k),
                        std::move(parts.v), gradient_of_heads(device, bias, own_heads)});
    for (size_t i = 0; i < inputs.size(); ++i)
      inputs[i].value.slot->give(device, std::move(gradients[i]));
  });
  return out;
}

/// Pads each head with zeros, or cuts it.
Value resize_heads(Context& context, const Value& x, int64_t from, int64_t to) {
  if (from == to) return x;
  const int64_t heads = x.tensor.size() / from;
  Value by_head = reshape(context, x, {heads, from});
  if (to < from) {
    by_head = slice(context, by_head, {0, 0, {heads, to}});
  } else {
    const Tensor zeros = flat_zeros(context.device, x.tensor.type(), heads * (to - from));
    by_head = concat(context, {by_head, {zeros.view({heads, to - from})}});
  }
  return reshape(context, by_head, {x.tensor.rows(), x.tensor.columns() / from * to});
}

}  // namespace

Value attention(Context& context, const Batch& batch, const AttentionSite& site,
                std::vector<AttentionInput> inputs, const Value& bias) {
  for (auto& [value, holds] : inputs) value = scatter_heads(context, value, site.heads, holds);
  const HeadShard shard(site.heads, context.mesh.sequence.share());
  AttentionSite own = site;
  own.heads = shard.heads;
  own.first_head += shard.first_query;
  return gather_heads(
      context, attend(context, batch, own, inputs, bias, {shard.first_query, own.heads.queries}));
}

Value attention(Context& context, const Batch& batch, const AttentionSite& site, const Value& q,
                const Value& k, const Value& v) {
  const int64_t value_size = v.tensor.columns() / site.heads.key_values;
  AttentionSite padded = site;
  padded.heads.size = std::max(site.heads.size, value_size);
  const auto pad = [&](const Value& x, int64_t size) {
    return resize_heads(context, x, size, padded.heads.size);
  };
  const Value out = attention(
      context, batch, padded,
      {{pad(q, site.heads.size), kQ}, {pad(k, site.heads.size), kK}, {pad(v, value_size), kV}});
  return resize_heads(context, out, padded.heads.size, value_size);
}

}  // namespace megalith
