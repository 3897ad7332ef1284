// Multi-head latent attention (MLA), as in DeepSeek-V2 and V3. Queries, keys and values are
// expanded from narrow latents. Each tensor-parallel rank computes the whole latents of its tokens,
// and expands them for its own heads.
//
// Parameters:
//   query_down.{weight,bias}, query_norm.*   to the queries' latent, if they have one
//   query_up.weight                          each head's rotary channels, then its plain ones
//   key_value_down.{weight,bias}             to the latent, then the rotary key of all heads
//   key_value_norm.*
//   key_value_up.weight                      each head's plain key channels, then its value
//   output.{weight,bias}
#pragma once

#include <optional>

#include "nn/attention.h"
#include "ops/core/reshape.h"
#include "ops/parallel/tensor_parallel.h"

namespace megalith::nn {

class LatentAttention {
 public:
  LatentAttention(const Scope& scope, const StackSettings& stack, const AttentionSettings& settings)
      : sizes_(settings.latent),
        query_down_(sizes_.query_rank ? std::optional(compress(scope / "query_down", stack,
                                                               settings, *sizes_.query_rank))
                                      : std::nullopt),
        query_norm_(query_down_
                        ? latent_norm(scope / "query_norm", stack, settings, *sizes_.query_rank)
                        : Norm()),
        query_up_(expand(scope / "query_up", stack, settings,
                         sizes_.query_rank.value_or(stack.hidden), sizes_.key_size())),
        key_value_down_(compress(scope / "key_value_down", stack, settings,
                                 sizes_.key_value_rank + sizes_.rotary_size)),
        key_value_norm_(
            latent_norm(scope / "key_value_norm", stack, settings, sizes_.key_value_rank)),
        key_value_up_(expand(scope / "key_value_up", stack, settings, sizes_.key_value_rank,
                             sizes_.plain_size + sizes_.value_size)),
        core_(scope, stack, settings) {
    if (stack.positions == Positions::kRotary)
      rotary_table_ = scope.builder().rotary_table(settings.rotary, sizes_.rotary_size);
    using enum HeadOutputs::Kind;
    const int64_t rotated = sizes_.rotary_size;
    const int64_t plain = sizes_.plain_size;
    add_logit_source(scope, kQueriesOfSharedKey, query_up_, {0, rotated}, rotated + plain);
    add_logit_source(scope, kQueries, query_up_, {rotated, plain}, rotated + plain);
    add_logit_source(scope, kKeys, key_value_up_, {0, plain}, plain + sizes_.value_size);
  }

  Branch operator()(Context& context, const Batch& batch, const Value& x) const {
    Value q =
        query_up_(context, query_norm_(context, query_down_ ? (*query_down_)(context, x) : x));
    q = rotate(context, batch, std::move(q), sizes_.key_size());

    const Values down =
        split(context, key_value_down_(context, x), {sizes_.key_value_rank, sizes_.rotary_size});
    const Value rotary_key =
        rotate(context, batch, enter_tensor_parallel(context, down[1]), sizes_.rotary_size);
    const Value up = key_value_up_(context, key_value_norm_(context, down[0]));

    const int64_t heads = core_.heads().queries;
    const int64_t tokens = q.tensor.rows();
    const auto with_rows = [&](const Value& value, int64_t rows) {
      return reshape(context, value, {rows, value.tensor.size() / rows});
    };
    const Values by_head =
        split(context, with_rows(up, tokens * heads), {sizes_.plain_size, sizes_.value_size});
    const Value k = concat(
        context, {with_rows(repeat(context, rotary_key, heads), tokens * heads), by_head[0]});
    return core_(context, batch,
                 {{q, kQ}, {with_rows(k, tokens), kK}, {with_rows(by_head[1], tokens), kV}});
  }

 private:
  static Linear compress(const Scope& scope, const StackSettings& stack,
                         const AttentionSettings& settings, int64_t outputs) {
    return {scope,
            {stack.hidden, outputs, stack.init_std, stack.has_biases || settings.has_qkv_biases}};
  }

  static ColumnParallelLinear expand(const Scope& scope, const StackSettings& stack,
                                     const AttentionSettings& settings, int64_t inputs,
                                     int64_t per_head) {
    const int64_t outputs = settings.heads.queries * per_head;
    return {scope,
            LinearSettings::unbiased(inputs, outputs, stack.init_std),
            {{scope.setup().tensor.of(outputs)}}};
  }

  /// DeepSeek's code and transformers both give it this epsilon, whatever the other norms have.
  static Norm latent_norm(const Scope& scope, const StackSettings& stack,
                          const AttentionSettings& settings, int64_t rank) {
    if (!settings.has_qk_norm) return {};
    NormSettings kind = stack.norm;
    kind.epsilon = 1e-6;
    return {scope, kind, scope.on_stream({1, rank})};
  }

  Value rotate(Context& context, const Batch& batch, Value x, int64_t head_size) const {
    if (!rotary_table_) return x;
    const int64_t columns = x.tensor.columns();
    return rotary(context, batch, std::move(x), columns, head_size, rotary_table_);
  }

  LatentSettings sizes_;
  std::optional<Linear> query_down_;
  Norm query_norm_;
  ColumnParallelLinear query_up_;
  Linear key_value_down_;
  Norm key_value_norm_;
  ColumnParallelLinear key_value_up_;
  Tensor rotary_table_;
  CoreAttention core_;
};

}  // namespace megalith::nn
