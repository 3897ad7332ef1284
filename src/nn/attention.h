// Multi-head attention, with its heads split over the tensor-parallel ranks.
//
// Parameters of self-attention:
//   qkv.{weight,bias}              all the query rows, then the keys', then the values'
//   {query,key}_norm.{gain,bias}   with QK norm
//   output.{weight,bias}
// Cross-attention has `query` and `key_value` in place of `qkv`.
#pragma once

#include "nn/linear.h"
#include "ops/attention/attention.h"
#include "ops/attention/relative_bias.h"

namespace megalith::nn {

struct AttentionSettings {
  Heads heads;
  AttentionMask mask;
  RotarySettings rotary;        ///< If the stack has rotary positions.
  bool has_qkv_biases = false;  ///< In a stack without other biases.
  bool has_qk_norm = false;
  bool scales_scores = true;  ///< By 1 / sqrt(head size).
  double dropout = 0.1;
};

/// From the residual stream to this rank's heads.
inline ColumnParallelLinear project_to_heads(const Scope& scope, const StackSettings& stack,
                                             const AttentionSettings& settings,
                                             Projection projection) {
  const Heads& heads = settings.heads;
  const HeadShard shard(heads, scope.setup().tensor);
  const int64_t width = heads.width(projection);
  // Each copy of a key/value head gets the gradient of its own queries.
  const int64_t copied =
      shard.copies_key_values ? heads.width({false, projection.keys, projection.values}) : 0;
  // The scores start with the same spread whether or not they are scaled.
  const double init_std =
      stack.init_std / (settings.scales_scores ? 1 : std::pow(heads.size, 0.25));
  return {scope,
          {stack.hidden, width, init_std, stack.has_biases || settings.has_qkv_biases},
          shard.columns(projection),
          {width - copied, copied}};
}

/// What follows the projections: attention itself, the output projection and its dropout. This is
/// the part that selective recomputation runs again.
class CoreAttention {
 public:
  CoreAttention(const Scope& scope, const StackSettings& stack, const AttentionSettings& settings,
                bool is_cross = false)
      : CoreAttention(scope, stack, settings, is_cross,
                      HeadShard(settings.heads, scope.setup().tensor)) {}

  /// Those of this rank.
  const Heads& heads() const { return site_.heads; }

  Branch operator()(Context& context, const Batch& batch, std::vector<AttentionInput> inputs,
                    const Value& bias = {}) const {
    return Branch([this, &context, &batch, all = std::move(inputs), bias](const Value& residual) {
      Values values = {bias, residual};
      std::vector<Projection> kinds;
      for (const auto& [value, holds] : all) {
        values.push_back(value);
        kinds.push_back(holds);
      }
      const auto region = [this, &context, &batch, kinds](const Values& in) -> Values {
        std::vector<AttentionInput> qkv;
        for (const Projection holds : kinds) qkv.push_back({in[2 + qkv.size()], holds});
        const Value mixed = attention(context, batch, site_, std::move(qkv), in[0]);
        return {output_(context, mixed, {in[1], dropout_.mask(context, batch)})};
      };
      return (context.recomputes_attention ? context.tape.recompute(context.device, values, region)
                                           : region(values))[0];
    });
  }

 private:
  CoreAttention(const Scope& scope, const StackSettings& stack, const AttentionSettings& settings,
                bool is_cross, const HeadShard& shard)
      : site_{.heads = shard.heads,
              .first_head = shard.first_query,
              .dropout = (scope / "scores").dropout(settings.dropout),
              .id = scope.builder().next_attention_id(),
              .mask = is_cross ? AttentionMask{.is_causal = false} : settings.mask,
              .scale =
                  static_cast<float>(settings.scales_scores ? 1 / std::sqrt(shard.heads.size) : 1),
              .is_cross = is_cross},
        output_(
            scope / "output",
            {settings.heads.query_width(), stack.hidden, stack.output_init_std(), stack.has_biases},
            shard.columns(kQ).front().extent),
        dropout_(scope.dropout(stack.hidden_dropout)) {
    scope.count_attention(is_cross ? Rows::kSourceTokens : scope.rows(), site_.mask,
                          4 * static_cast<double>(settings.heads.query_width()));
  }

  AttentionSite site_;
  RowParallelLinear output_;
  DropoutSite dropout_;
};

class Attention {
 public:
  Attention(const Scope& scope, const StackSettings& stack, const AttentionSettings& settings)
      : qkv_(project_to_heads(scope / "qkv", stack, settings, kQkv)),
        query_norm_(head_norm(scope / "query_norm", stack, settings)),
        key_norm_(head_norm(scope / "key_norm", stack, settings)),
        core_(scope, stack, settings) {
    if (stack.positions == Positions::kRotary)
      rotary_table_ = scope.builder().rotary_table(settings.rotary, settings.heads.size);
  }

  /// `bias` is that of a RelativeBias, if the stack has one.
  Branch operator()(Context& context, const Batch& batch, const LinearInput& x,
                    const Value& bias = {}) const {
    const Heads& heads = core_.heads();
    const Extent queries{0, heads.query_width()};
    const Extent keys{queries.end(), heads.key_width()};
    Value qkv = qkv_(context, x);
    qkv = query_norm_.each_head(context, std::move(qkv), queries);
    qkv = key_norm_.each_head(context, std::move(qkv), keys);
    if (rotary_table_)
      qkv = rotary(context, batch, std::move(qkv), keys.end(), heads.size, rotary_table_);
    return core_(context, batch, {{qkv, kQkv}}, bias);
  }

 private:
  /// Each rank gets the gradient of its own heads.
  static Norm head_norm(const Scope& scope, const StackSettings& stack,
                        const AttentionSettings& settings) {
    if (!settings.has_qk_norm) return {};
    return {scope, stack.norm, scope.replicated_with_partial_gradient({1, settings.heads.size})};
  }

  ColumnParallelLinear qkv_;
  Norm query_norm_;
  Norm key_norm_;
  Tensor rotary_table_;
  CoreAttention core_;
};

/// From a decoder's tokens to the encoder's output.
class CrossAttention {
 public:
  CrossAttention(const Scope& scope, const StackSettings& stack, const AttentionSettings& settings)
      : query_(project_to_heads(scope / "query", stack, settings, kQ)),
        key_value_(project_to_heads((scope / "key_value").over(Rows::kSourceTokens), stack,
                                    settings, kKv)),
        core_(scope, stack, settings, true) {}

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

  /// Its result, as the blocks hand it on.
  LayerInput shape() const {
    return {LayerInput::Kind::kTable, weights_.table->spec().placement.local.columns,
            weights_.buckets.rows()};
  }

 private:
  RelativeBiasWeights weights_;
};

}  // namespace megalith::nn
