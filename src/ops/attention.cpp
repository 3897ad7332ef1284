#include "ops/attention.h"

#include "kernels/copy.h"
#include "ops/chunk_history.h"
#include "ops/sum_so_far.h"
#include "ops/ulysses.h"

namespace megalith {
namespace {

struct Parts {
  Tensor q;
  Tensor k;
  Tensor v;
};

/// The two tensors may be one fused projection.
Parts split(const Tensor& queries, const Tensor& keys_values, const Heads& heads) {
  const int64_t width = heads.key_width();
  const int64_t keys = keys_values.columns() - 2 * width;
  return {queries.column_range(0, heads.query_width()), keys_values.column_range(keys, width),
          keys_values.column_range(keys + width, width)};
}

/// With the heads that this rank has along the sequence axis too.
AttentionSite own_heads(const Context& context, AttentionSite site) {
  const HeadShare share(site.heads, context.mesh.sequence.share());
  site.heads = share.heads;
  site.first_head += share.first_query;
  return site;
}

AttentionOperands operands_of(Context& context, const Batch& batch, const Parts& parts,
                              const Segments& key_segments, const AttentionSite& site) {
  DropoutMask dropout = site.dropout.mask(context, batch);
  dropout.origins = batch.origins;
  dropout.first_head = site.first_head;
  return {.q = parts.q,
          .k = parts.k,
          .v = parts.v,
          .head_size = site.heads.size,
          .mask = site.sight,
          .scale = site.scale,
          .query_segments = batch.segments,
          .key_segments = key_segments,
          .dropout = dropout,
          .out = context.device.empty_like(parts.q),
          .lse = context.device.empty(DType::kF32, {parts.q.rows(), site.heads.queries})};
}

AttentionBackward backward_of(const AttentionOperands& operands, const Tensor& gradient,
                              const Parts& gradients, const Destination& bias_gradient = {}) {
  return {.operands = operands,
          .out_gradient = gradient,
          .q_gradient = gradients.q,
          .k_gradient = gradients.k,
          .v_gradient = gradients.v,
          .bias_gradient = bias_gradient};
}

/// Where the gradient of some heads' bias is added. The other heads get none here.
Destination gradient_of_heads(Device& device, const Value& bias, const Extent& heads) {
  if (!bias.tensor) return {};
  const Tensor all = sum_so_far(device, bias.slot->destination(device, bias.tensor));
  return {all.column_range(heads.first, heads.count), Write::kAdd};
}

/// Appends the new keys and values to the cache, and attends to all that it holds.
void use_cache(Device& device, KeyValueCache& cache, int64_t layer, AttentionOperands& operands) {
  const auto [added, width] = operands.k.shape();
  if (layer == std::ssize(cache.layers)) {
    cache.layers.push_back(device.empty(operands.k.type(), {cache.capacity, 2 * width}));
  }
  const int64_t length = cache.length + added;
  const auto append = [&](const Tensor& fresh, int64_t column) {
    Tensor all = cache.layers.at(layer).slice({0, column, {length, width}});
    launch(device, Copy{.from = fresh, .to = {all.row_range(cache.length, added)}});
    return all;
  };
  operands.k = append(operands.k, 0);
  operands.v = append(operands.v, width);
  operands.key_segments = Segments::upload(device, {0, length});
}

}  // namespace

Value attention(Context& context, const Batch& batch, const Value& qkv, const Value& bias,
                const AttentionSite& site) {
  Device& device = context.device;
  const Value x = share_heads(context, qkv, site.heads, Projection::kFused);
  const AttentionSite own = own_heads(context, site);
  const Extent heads{own.first_head - site.first_head, own.heads.queries};
  AttentionOperands operands =
      operands_of(context, batch, split(x.tensor, x.tensor, own.heads), batch.segments, own);
  if (bias.tensor) operands.relative_bias = bias.tensor.column_range(heads.first, heads.count);
  if (batch.cache != nullptr) use_cache(device, *batch.cache, site.layer, operands);
  if (batch.history) {
    batch.history->attend(batch.place, operands);
  } else {
    launch(device, Attention{operands});
  }

  const Value out{operands.out};
  context.tape.record(out, [&device, x, bias, own, heads, operands, history = batch.history,
                            place = batch.place](const Tensor& gradient) {
    Tensor x_gradient = device.empty_like(x.tensor);
    const AttentionBackward pass =
        backward_of(operands, gradient, split(x_gradient, x_gradient, own.heads),
                    gradient_of_heads(device, bias, heads));
    if (history) {
      history->attend_backward(place, pass);
    } else {
      launch(device, pass);
    }
    x.slot->give(device, std::move(x_gradient));
  });
  return share_tokens(context, out);
}

Value cross_attention(Context& context, const Batch& batch, const Value& queries,
                      const Value& keys_values, const AttentionSite& site) {
  Device& device = context.device;
  const Value q = share_heads(context, queries, site.heads, Projection::kQueries);
  Value kv = share_heads(context, keys_values, site.heads, Projection::kKeysAndValues);
  KeyValueCache* cache = batch.cache;
  if (cache != nullptr && batch.source) {
    cache->source_layers.push_back(kv.tensor);
    cache->source_segments = batch.source->segments;
  }
  if (cache != nullptr) kv.tensor = cache->source_layers.at(site.layer);
  const AttentionSite own = own_heads(context, site);
  const AttentionOperands operands =
      operands_of(context, batch, split(q.tensor, kv.tensor, own.heads),
                  cache != nullptr ? cache->source_segments : batch.source->segments, own);
  launch(device, Attention{operands});

  const Value out{operands.out};
  context.tape.record(out, [&device, q, kv, own, operands](const Tensor& gradient) {
    Tensor q_gradient = device.empty_like(q.tensor);
    Tensor kv_gradient = device.empty_like(kv.tensor);
    launch(device, backward_of(operands, gradient, split(q_gradient, kv_gradient, own.heads)));
    q.slot->give(device, std::move(q_gradient));
    kv.slot->give(device, std::move(kv_gradient));
  });
  return share_tokens(context, out);
}

}  // namespace megalith
