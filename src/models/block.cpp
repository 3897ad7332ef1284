#include "models/block.h"

#include <fmt/format.h>

#include <cmath>

namespace megalith {
namespace {

/// stream + dropout(branch(stream)), with the norm in its place. The branch does the sum.
template <class Branch>
Value run(Context& context, const Batch& batch, const Sublayer& around, const Value& x,
          const Branch& branch) {
  using enum Sublayer::Order;
  const DropoutMask mask = around.dropout.mask(context, batch);
  if (around.order == kNormLast)
    return norm(context, branch(x, Residual{x, mask}), around.normalization);
  const Value normed = around.order == kNormFirst && around.starts_with_linear
                           ? norm_for_linear(context, x, around.normalization)
                           : norm(context, x, around.normalization);
  return branch(normed, Residual{around.order == kNormFirst ? x : normed, mask});
}

/// core(a, b) and its output projection, which selective recomputation runs again.
template <class Core>
Value mix(Context& context, const Value& a, const Value& b, const Core& core, const Linear& output,
          const Residual& residual) {
  const auto region = [&context, core, output,
                       mask = residual.dropout](const Values& in) -> Values {
    return {linear(context, core(in[0], in[1]), output, Residual{in[2], mask})};
  };
  const Values inputs = {a, b, residual.stream};
  return (context.recomputes_attention ? context.tape.recompute(context.device, inputs, region)
                                       : region(inputs))[0];
}

Value attend(Context& context, const Batch& batch, const SelfAttention& self, const Value& stream,
             const Value& bias) {
  return run(context, batch, self.around, stream, [&](const Value& x, const Residual& residual) {
    const Heads& heads = self.core.heads;
    Value qkv = linear(context, x, self.qkv);
    if (self.query_norm) {
      qkv = norm_heads(context, std::move(qkv), {0, heads.query_width()}, *self.query_norm);
      qkv = norm_heads(context, std::move(qkv), {heads.query_width(), heads.key_width()},
                       *self.key_norm);
    }
    if (self.angles) qkv = rotary(context, batch, std::move(qkv), heads, self.angles);
    const auto core = [&context, &batch, &self](const Value& fused, const Value& by_distance) {
      return attention(context, batch, fused, by_distance, self.core);
    };
    return mix(context, qkv, bias, core, self.output, residual);
  });
}

Value attend(Context& context, const Batch& batch, const CrossAttention& cross, const Value& stream,
             const Value& memory) {
  return run(context, batch, cross.around, stream, [&](const Value& x, const Residual& residual) {
    const Value queries = linear(context, x, cross.query);
    const Value keys_values = batch.source ? linear(context, memory, cross.key_value) : Value();
    const auto core = [&context, &batch, &cross](const Value& q, const Value& kv) {
      return cross_attention(context, batch, q, kv, cross.core);
    };
    return mix(context, queries, keys_values, core, cross.output, residual);
  });
}

Sublayer make_sublayer(const Parts& parts, const Builder& add, const std::string& name) {
  using enum Sublayer::Order;
  const ModelSettings& settings = parts.settings;
  const Sublayer::Order pre_norm = settings.has_normed_residual ? kNormFirstAndKept : kNormFirst;
  return {settings.is_post_norm() ? kNormLast : pre_norm, parts.norm(add, name + "_norm"),
          add.dropout(name, settings.hidden_dropout)};
}

/// Google's T5 does not divide the scores by the root of a head's size.
double score_scale(const ModelSettings& settings) {
  return settings.is_original(Family::kT5) ? 1 : 1 / std::sqrt(settings.heads.size);
}

/// Queries and keys start so that the scores have the same spread whatever their scale.
LinearStyle projection_style(const Parts& parts) {
  const ModelSettings& settings = parts.settings;
  LinearStyle style = parts.style();
  if (settings.is_original(Family::kT5)) style.deviation /= std::pow(settings.heads.size, 0.25);
  style.has_biases |= settings.has_qkv_biases;
  return style;
}

AttentionSite make_site(const Parts& parts, const Builder& add, const std::string& name,
                        AttentionMask sight, int64_t index) {
  const ModelSettings& settings = parts.settings;
  const HeadShare share(settings.heads, parts.setup.tensor);
  return {.heads = share.heads,
          .first_head = share.first_query,
          .dropout = add.dropout(name + ".scores", settings.attention_dropout),
          .layer = index,
          .sight = sight,
          .scale = static_cast<float>(score_scale(settings))};
}

std::optional<Normalization> make_head_norm(const Parts& parts, const Builder& add,
                                            std::string_view name) {
  const ModelSettings& settings = parts.settings;
  if (!settings.has_head_norms) return std::nullopt;
  // Each rank gets the gradient of its own heads.
  return add.norm(name, add.summed({1, settings.heads.size}), settings.norm, settings.norm_epsilon);
}

SelfAttention make_self_attention(const Parts& parts, const Builder& add, const Stack& stack,
                                  int64_t index) {
  const int64_t hidden = parts.settings.hidden;
  const Heads& heads = parts.settings.heads;
  return {.around = make_sublayer(parts, add, "attention"),
          .qkv = add.to_heads("attention.qkv", hidden, heads, Projection::kFused,
                              projection_style(parts)),
          .query_norm = make_head_norm(parts, add, "attention.query_norm"),
          .key_norm = make_head_norm(parts, add, "attention.key_norm"),
          .angles = stack.angles,
          .core = make_site(parts, add, "attention", stack.sight, index),
          .output = add.from_heads("attention.output", hidden, heads, parts.style())};
}

CrossAttention make_cross_attention(const Parts& parts, const Builder& add, int64_t index) {
  const int64_t hidden = parts.settings.hidden;
  const Heads& heads = parts.settings.heads;
  const LinearStyle style = projection_style(parts);
  return {
      .around = make_sublayer(parts, add, "cross_attention"),
      .query = add.to_heads("cross_attention.query", hidden, heads, Projection::kQueries, style),
      .key_value = add.to_heads("cross_attention.key_value", hidden, heads,
                                Projection::kKeysAndValues, style),
      .core = make_site(parts, add, "cross_attention", {.is_causal = false}, index),
      .output = add.from_heads("cross_attention.output", hidden, heads, parts.style())};
}

}  // namespace

Block::Block(const Parts& parts, const Stack& stack, int64_t index) {
  const Builder add = parts.new_unit(fmt::format("{}layers.{}.", stack.prefix, index));
  self_ = make_self_attention(parts, add, stack, index);
  if (stack.reads_encoder) cross_ = make_cross_attention(parts, add, index);
  around_mlp_ = make_sublayer(parts, add, "mlp");
  const int64_t before = stack.reads_encoder ? parts.settings.layers : 0;
  feed_forward_ =
      make_feed_forward(add, parts.model, parts.settings, before + index, parts.style());
  around_mlp_.starts_with_linear = !feed_forward_.is_mixture();
}

Value Block::operator()(Context& context, const Batch& batch, const Value& x, const Value& bias,
                        const Value& memory) const {
  Value stream = attend(context, batch, self_, x, bias);
  if (cross_) stream = attend(context, batch, *cross_, stream, memory);
  return run(context, batch, around_mlp_, stream, [&](const Value& in, const Residual& residual) {
    return feed_forward_(context, batch, in, residual);
  });
}

void add_blocks(const Parts& parts, AttentionMask sight) {
  const Stack stack{.sight = sight, .angles = parts.angles()};
  for (int64_t i = 0; i < parts.settings.layers; ++i) {
    const Block block(parts, stack, i);
    parts.model.layers.push_back(
        {.forward = [block](Context& context, const Batch& batch, const Values& in) -> Values {
           return {block(context, batch, in[0])};
         },
         .units = block.units(),
         .is_block = true,
         .inputs = {{.columns = parts.settings.hidden}}});
  }
}

}  // namespace megalith
