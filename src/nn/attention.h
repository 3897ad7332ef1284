// Multi-head attention, with its heads split over the tensor-parallel ranks.
//
// Parameters of self-attention:
//   qkv.{weight,bias}              all the query rows, then the keys', then the values'
//   {query,key}_norm.{gain,bias}   with QK norm
//   sinks                          [1, heads], with attention sinks
//   gate.{weight,bias}             with an output gate
//   output.{weight,bias}
// Cross-attention has `query` and `key_value` in place of `qkv`.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "nn/linear.h"
#include "ops/attention/attention.h"
#include "ops/attention/relative_bias.h"
#include "ops/core/elementwise.h"

namespace megalith::nn {

/// The sizes of multi-head latent attention.
struct LatentSettings {
  bool is_used = false;
  std::optional<int64_t> query_rank;  ///< Without one, the queries come from one matrix.
  int64_t key_value_rank = 32;
  int64_t plain_size = 128;  ///< The channels of a head's query and key that are not rotated.
  int64_t rotary_size = 64;
  int64_t value_size = 128;
  bool exports_interleaved = true;  ///< Whether RoPE pairs neighbours in Hugging Face's tensors.

  int64_t key_size() const { return rotary_size + plain_size; }
};

struct AttentionSettings {
  Heads heads;
  AttentionMask mask;
  RotarySettings rotary;         ///< If the stack has rotary positions.
  bool has_qkv_biases = false;   ///< Even if the stack has no other biases.
  bool has_output_bias = false;  ///< Even if the stack has no other biases.
  bool has_qk_norm = false;
  bool qk_norm_spans_heads = false;     ///< Over a whole projection, instead of each head.
  bool scales_scores = true;            ///< By 1 / sqrt(head size).
  std::optional<double> softmax_scale;  ///< Replaces that factor.
  double dropout = 0.1;
  std::optional<double> logit_cap;  ///< Soft-capping: a score s becomes cap * tanh(s / cap).
  bool has_sinks = false;           ///< A learned logit for each head joins softmax's denominator.
  bool has_output_gate = false;     ///< The heads' output is multiplied by sigmoid(gate(x)).
  LatentSettings latent;

  // What differs by layer. The lists hold the indices of layers, in order.
  std::vector<int64_t> full_layers;          ///< They have no window.
  std::vector<int64_t> unrotated_layers;     ///< They have no RoPE.
  std::optional<double> window_rotary_base;  ///< For the layers with a window, and without scaling.

  /// The factor on q · k. In latent attention, YaRN also sharpens the channels that do not rotate.
  double scale() const {
    const double yarn = latent.is_used ? rotary.yarn.magnitude(rotary.yarn.mscale_all_dim) : 1;
    return softmax_scale.value_or(scales_scores ? yarn * yarn / std::sqrt(heads.size) : 1);
  }

  /// The width of all heads' results together.
  int64_t output_width() const {
    return heads.queries * (latent.is_used ? latent.value_size : heads.size);
  }

  int64_t qk_norm_width(Projection of) const {
    return qk_norm_spans_heads ? heads.width(of) : heads.size;
  }

  AttentionSettings in_layer(int64_t index) const {
    AttentionSettings layer = *this;
    if (std::ranges::binary_search(full_layers, index)) layer.mask.window = 0;
    if (layer.mask.window > 0 && window_rotary_base)
      layer.rotary = rotary.unscaled(*window_rotary_base);
    if (std::ranges::binary_search(unrotated_layers, index)) layer.rotary = {.fraction = 0};
    return layer;
  }
};

/// The projection from the residual stream to this rank's heads. `lora_a` is as in LinearSettings.
inline ColumnParallelLinear project_to_heads(const Scope& scope, const StackSettings& stack,
                                             const AttentionSettings& settings,
                                             Projection projection, Parameter* lora_a = nullptr) {
  const Heads& heads = settings.heads;
  const HeadShard shard(heads, scope.setup().tensor);
  const int64_t width = heads.width(projection);
  // Each copy of a key/value head gets the gradient of its own queries.
  const int64_t copied =
      shard.copies_key_values ? heads.width({false, projection.keys, projection.values}) : 0;
  // The scores start with the same variance whether or not they are scaled.
  const double init_std =
      stack.init_std / (settings.scales_scores ? 1 : std::pow(heads.size, 0.25));
  LinearSettings linear{stack.hidden, width, init_std, stack.has_biases || settings.has_qkv_biases};
  linear.lora_a = lora_a;
  if (!scope.setup().lora.fuses_qkv) {
    if (projection.queries) linear.projections.push_back(heads.query_width());
    if (projection.keys) linear.projections.push_back(heads.key_width());
    if (projection.values) linear.projections.push_back(heads.key_width());
  }
  return {scope, linear, shard.columns(projection), {width - copied, copied}};
}

/// Tells QK-clip which of the layer's outputs are the queries or keys of the latest CoreAttention.
/// The first head has those of `first_head`, and the others follow `stride` apart, or without gaps.
inline void add_logit_source(const Scope& scope, HeadOutputs::Kind kind,
                             const ColumnParallelLinear& layer, const Extent& first_head,
                             std::optional<int64_t> stride = std::nullopt) {
  scope.builder().add_logit_source({kind, layer.weights().weight, layer.weights().bias, first_head,
                                    stride.value_or(first_head.count)});
}

/// What follows the projections: attention itself, the output projection and its dropout. This is
/// the part that selective recomputation runs again.
class CoreAttention {
 public:
  CoreAttention(const Scope& scope, const StackSettings& stack, const AttentionSettings& settings,
                bool is_cross = false)
      : CoreAttention(scope, stack, settings, is_cross,
                      HeadShard(settings.heads, scope.setup().tensor)) {}

  /// This rank's heads.
  const Heads& heads() const { return site_.heads; }

  /// If there are three inputs, they are the queries, keys and values, and there is no `bias`.
  Branch operator()(Context& context, const Batch& batch, std::vector<AttentionInput> inputs,
                    const Value& bias = {}, const Value& gate = {}) const {
    return Branch([=, this, &context, &batch, all = std::move(inputs)](const Value& residual) {
      Values values = {bias, residual, gate};
      std::vector<Projection> kinds;
      for (const auto& [value, holds] : all) {
        values.push_back(value);
        kinds.push_back(holds);
      }
      return recompute_selectively(context, values,
                                   [this, &context, &batch, kinds](const Values& in) -> Values {
                                     return {attend_and_project(context, batch, kinds, in)};
                                   });
    });
  }

 private:
  /// The values that the recomputed region takes. The projections come last, one for each kind.
  enum Input { kBias, kResidual, kGate, kFirstProjection };

  CoreAttention(const Scope& scope, const StackSettings& stack, const AttentionSettings& settings,
                bool is_cross, const HeadShard& shard)
      : site_{.heads = shard.heads,
              .first_head = shard.first_query,
              .dropout = (scope / "scores").dropout(settings.dropout),
              .id = scope.builder().next_attention_id(),
              .mask = is_cross ? AttentionMask{.is_causal = false} : settings.mask,
              .scale = static_cast<float>(settings.scale() *
                                          stack.mup.attention_factor(settings.heads.size)),
              .is_cross = is_cross,
              .cap = static_cast<float>(settings.logit_cap.value_or(0)),
              .alibi_heads =
                  stack.positions == Positions::kAlibi && !is_cross ? settings.heads.queries : 0,
              .first_logit = scope.builder().add_attention_logits(settings.heads.queries,
                                                                  settings.heads.key_values)},
        output_(scope / "output",
                {settings.output_width(), stack.hidden, stack.output_init_std(),
                 stack.has_biases || settings.has_output_bias},
                scope.setup().tensor.of(settings.output_width())),
        dropout_(scope.dropout(stack.hidden_dropout)) {
    if (settings.has_sinks) {
      const Placement by_head = scope.split_rows({settings.heads.queries, 1}).transposed();
      site_.sinks = scope.vector("sinks", by_head, 0);
    }
    scope.count_attention(
        is_cross ? Rows::kSourceTokens : scope.rows(), site_.mask,
        2 * static_cast<double>(settings.heads.query_width() + settings.output_width()));
  }

  Value attend_and_project(Context& context, const Batch& batch,
                           const std::vector<Projection>& kinds, const Values& in) const {
    std::vector<AttentionInput> qkv;
    qkv.reserve(kinds.size());
    for (const Projection holds : kinds) qkv.push_back({in[kFirstProjection + qkv.size()], holds});
    Value mixed = qkv.size() == 3
                      ? attention(context, batch, site_, qkv[0].value, qkv[1].value, qkv[2].value)
                      : attention(context, batch, site_, std::move(qkv), in[kBias]);
    if (in[kGate].tensor) mixed = gated(context, mixed, in[kGate], GateKind::kSigmoid);
    return output_(context, mixed, {in[kResidual], dropout_.mask(context, batch)});
  }

  AttentionSite site_;
  RowParallelLinear output_;
  DropoutSite dropout_;
};

/// QK norm, for the queries or for the keys. Each rank gets the gradient of its own heads.
class QkNorm {
 public:
  QkNorm(const Scope& scope, const StackSettings& stack, const AttentionSettings& settings,
         Projection projection) {
    if (!settings.has_qk_norm) return;
    const int64_t width = settings.qk_norm_width(projection);
    norm_ = Norm(scope, stack.norm, scope.replicated_with_partial_gradient({1, width}));
    if (settings.qk_norm_spans_heads)
      bands_ = HeadShard(settings.heads, scope.setup().tensor).columns(projection);
  }

  /// Works in place if `x` is moved in.
  Value operator()(Context& context, Value x, const Extent& columns) const {
    if (bands_.empty()) return norm_.each_head(context, std::move(x), columns);
    return norm_.across_heads(context, std::move(x), columns.first, bands_);
  }

 private:
  Norm norm_;
  std::vector<Band> bands_;
};

class Attention {
 public:
  Attention(const Scope& scope, const StackSettings& stack, const AttentionSettings& settings)
      : qkv_(project_to_heads(scope / "qkv", stack, settings, kQkv)),
        query_norm_(scope / "query_norm", stack, settings, kQ),
        key_norm_(scope / "key_norm", stack, settings, kK),
        core_(scope, stack, settings) {
    if (settings.has_output_gate) {
      // In Hugging Face's models the gate is a part of the queries' projection.
      const auto& lora = qkv_.weights().lora;
      gate_ = project_to_heads(scope / "gate", stack, settings, kQ, lora ? lora->a : nullptr);
    }
    if (stack.positions == Positions::kRotary)
      rotary_table_ = scope.builder().rotary_table(settings.rotary, settings.heads.size);
    if (settings.has_qk_norm) return;
    const Heads& all = settings.heads;
    add_logit_source(scope, HeadOutputs::Kind::kQueries, qkv_, {0, all.size});
    add_logit_source(scope, HeadOutputs::Kind::kKeys, qkv_, {all.query_width(), all.size});
  }

  /// `bias` is that of a RelativeBias, if the stack has one.
  Branch operator()(Context& context, const Batch& batch, const LinearInput& x,
                    const Value& bias = {}) const {
    const Heads& heads = core_.heads();
    const Extent queries{0, heads.query_width()};
    const Extent keys{queries.end(), heads.key_width()};
    Value qkv = qkv_(context, x);
    qkv = query_norm_(context, std::move(qkv), queries);
    qkv = key_norm_(context, std::move(qkv), keys);
    if (rotary_table_)
      qkv = rotary(context, batch, std::move(qkv), keys.end(), heads.size, rotary_table_);
    return core_(context, batch, {{qkv, kQkv}}, bias, gate_ ? (*gate_)(context, x) : Value());
  }

 private:
  ColumnParallelLinear qkv_;
  std::optional<ColumnParallelLinear> gate_;
  QkNorm query_norm_;
  QkNorm key_norm_;
  Tensor rotary_table_;
  CoreAttention core_;
};

/// Attention from a decoder's tokens to the encoder's output. It has no QK norm or output gate.
class CrossAttention {
 public:
  CrossAttention(const Scope& scope, const StackSettings& stack, const AttentionSettings& settings)
      : query_(project_to_heads(scope / "query", stack, settings, kQ)),
        key_value_(project_to_heads((scope / "key_value").over(Rows::kSourceTokens), stack,
                                    settings, kKv)),
        core_(scope, stack, settings, /*is_cross=*/true) {
    add_logit_source(scope, HeadOutputs::Kind::kQueries, query_, {0, settings.heads.size});
    add_logit_source(scope, HeadOutputs::Kind::kKeys, key_value_, {0, settings.heads.size});
  }

  /// In generation only the first batch has a source, and the KV cache serves the later ones.
  Branch operator()(Context& context, const Batch& batch, const LinearInput& x,
                    const Value& memory) const {
    std::vector<AttentionInput> inputs = {{query_(context, x), kQ}};
    if (batch.source) inputs.push_back({key_value_(context, memory), kKv});
    return core_(context, batch, std::move(inputs));
  }

 private:
  ColumnParallelLinear query_;
  ColumnParallelLinear key_value_;
  CoreAttention core_;
};

/// T5's learned bias on attention scores. Parameter: `distances` [buckets, heads].
class RelativeBias {
 public:
  RelativeBias(const Scope& scope, const StackSettings& stack, const RelativeSettings& settings,
               int64_t heads, bool is_causal)
      : weights_{scope.table("distances", scope.split_rows({heads, settings.buckets}).transposed(),
                             stack.init_std),
                 distance_buckets(scope.builder().device(), settings, is_causal)} {}

  Value operator()(Context& context) const { return relative_bias(context, weights_); }

  /// The shape of its result, which each block passes on to the next.
  LayerInput shape() const {
    return {LayerInput::Kind::kTable, weights_.table->spec().placement.local.columns,
            weights_.buckets.rows()};
  }

 private:
  RelativeBiasWeights weights_;
};

}  // namespace megalith::nn
