#include "ops/attention.h"

#include <array>

#include "kernels/copy.h"
#include "ops/ulysses.h"

namespace megalith {
namespace {

struct Parts {
  Tensor q;
  Tensor k;
  Tensor v;
};

Parts split(const Tensor& qkv, const Heads& heads) {
  const int64_t queries = heads.query_width();
  const int64_t keys = heads.key_width();
  return {qkv.column_range(0, queries), qkv.column_range(queries, keys),
          qkv.column_range(queries + keys, keys)};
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
  operands.key_segments = {device.indices(std::array<int64_t, 2>{0, length}), length};
}

/// On all the tokens of some heads.
Value attend(Context& context, const Batch& batch, const Value& qkv, const SelfAttention& site) {
  Device& device = context.device;
  const Heads& heads = site.heads;
  DropoutMask dropout = site.dropout.mask(context, batch);
  dropout.origins = batch.origins;
  dropout.first_head = site.first_head;
  const auto [q, k, v] = split(qkv.tensor, heads);
  AttentionOperands operands{.q = q,
                             .k = k,
                             .v = v,
                             .head_size = heads.size,
                             .query_segments = batch.segments,
                             .key_segments = batch.segments,
                             .dropout = dropout,
                             .out = device.empty_like(q),
                             .log_sums = device.empty(DType::kF32, {q.rows(), heads.queries})};
  if (batch.cache != nullptr) use_cache(device, *batch.cache, site.layer, operands);
  launch(device, Attention{operands});

  Value out{operands.out};
  context.tape.record(out, [&device, qkv, heads, operands](const Tensor& gradient) {
    Tensor qkv_gradient = device.empty_like(qkv.tensor);
    const Parts parts = split(qkv_gradient, heads);
    launch(device, AttentionBackward{.operands = operands,
                                     .out_gradient = gradient,
                                     .q_gradient = parts.q,
                                     .k_gradient = parts.k,
                                     .v_gradient = parts.v});
    qkv.slot->give(device, std::move(qkv_gradient));
  });
  return out;
}

}  // namespace

Value attention(Context& context, const Batch& batch, const Value& qkv, const SelfAttention& site) {
  if (context.mesh.sequence.size() == 1) return attend(context, batch, qkv, site);
  const HeadShare share(site.heads, context.mesh.sequence.share());
  return share_tokens(context,
                      attend(context, batch, share_heads(context, qkv, site.heads),
                             {share.heads, site.first_head + share.first_query, site.dropout}));
}

}  // namespace megalith
