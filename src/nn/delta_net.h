// The gated delta net: linear attention that takes the place of softmax attention in some blocks of
// a hybrid model. Its key heads, each with its value heads, are split over the tensor-parallel
// ranks. It has no biases and needs no positions.
//
// Parameters:
//   qkvz.weight      the rows of q, k and v for each key head in turn, then those of the gate z
//   ba.weight        the rows of b and a for each value head
//   convolution      [taps, the channels of q, k and v]
//   A_log, dt_bias   [1, value heads]
//   norm.gain        of each value head's output
//   output.weight
#pragma once

#include <algorithm>
#include <vector>

#include "nn/linear.h"
#include "ops/attention/delta_net.h"
#include "ops/core/elementwise.h"
#include "ops/core/reshape.h"
#include "ops/parallel/ulysses.h"

namespace megalith::nn {

struct DeltaNetSettings {
  bool is_enabled = false;
  std::vector<int64_t> attention_layers;  ///< The layers that keep softmax attention, in order.
  DeltaHeads heads{.keys = 16, .values = 32, .key_size = 128, .value_size = 128};
  int64_t taps = 4;  ///< Of the convolution.

  bool is_in(int64_t layer) const {
    return is_enabled && !std::ranges::binary_search(attention_layers, layer);
  }
};

class GatedDeltaNet {
 public:
  GatedDeltaNet(const Scope& scope, const StackSettings& stack, const DeltaNetSettings& settings)
      : GatedDeltaNet(scope, stack, settings.heads, settings.taps, scope.setup().tensor) {}

  Branch operator()(Context& context, const Batch& batch, const Value& x) const {
    const DeltaHeads& heads = rule_.heads;
    Values inputs = split(context, qkvz_(context, x), {heads.qkv_width(), heads.value_width()});
    inputs.push_back(column_parallel_linear(context, x, ba_));
    return Branch([this, &context, &batch, inputs](const Value& residual) {
      const auto region = [this, &context, &batch](const Values& in) -> Values {
        const Value mixed = mix(context, batch, in[kMixedQkv], in[kBa]);
        return {output_(context, gated(context, mixed, in[kZ], GateKind::kSilu),
                        {in[kResidual], dropout_.mask(context, batch)})};
      };
      return recompute_selectively(context, {inputs[kMixedQkv], inputs[kZ], inputs[kBa], residual},
                                   region);
    });
  }

 private:
  /// The values that the recomputed region takes.
  enum Input { kMixedQkv, kZ, kBa, kResidual };

  // The heads start with memories of some 2 to 200 tokens, much as in the paper.
  static constexpr double kLogRateStd = 1.5;
  static constexpr float kStepBias = -3;

  GatedDeltaNet(const Scope& scope, const StackSettings& stack, const DeltaHeads& all, int64_t taps,
                Share rank)
      : qkvz_(scope / "qkvz",
              LinearSettings::unbiased(stack.hidden, all.qkv_width() + all.value_width(),
                                       stack.init_std),
              {{rank.of(all.qkv_width())},
               {{all.qkv_width() + rank.of(all.value_width()).first,
                 rank.of(all.value_width()).count}}}),
        ba_(ColumnParallelLinear(
                scope / "ba",
                LinearSettings::unbiased(stack.hidden, 2 * all.values, stack.init_std),
                {{rank.of(2 * all.values)}})
                .weights()),
        // With the variance of PyTorch's default, as in Megatron.
        convolution_(scope.table("convolution",
                                 scope.split_rows({all.qkv_width(), taps}).transposed(),
                                 1 / std::sqrt(3 * taps))),
        rule_{all.split(rank.parts),
              scope.random_vector("A_log", scope.split_rows({all.values, 1}).transposed(),
                                  kLogRateStd),
              scope.vector("dt_bias", scope.split_rows({all.values, 1}).transposed(), kStepBias)},
        norm_(scope / "norm", {NormKind::kRms, stack.norm.epsilon},
              scope.replicated_with_partial_gradient({1, all.value_size})),
        output_(scope / "output",
                LinearSettings::unbiased(all.value_width(), stack.hidden, stack.output_init_std()),
                rank.of(all.value_width())),
        dropout_(scope.dropout(stack.hidden_dropout)) {
    ba_.allows_fp8 = false;  // It is narrow, and errors in the decay compound.
    // The FLOPs of the recurrence: for each token, three products of a vector and the state.
    scope.counted_as(GemmKind::kRecurrence).count_gemm({3 * all.key_size, all.value_width()});
  }

  /// The normalised output of each head.
  Value mix(Context& context, const Batch& batch, const Value& qkv, const Value& gates) const {
    const Value convolved =
        causal_convolution(context, batch, scatter_columns(context, batch, qkv), convolution_);
    const Value out = gather_columns(
        context, batch,
        delta_rule(context, batch, convolved, scatter_columns(context, batch, gates), rule_));
    const int64_t size = rule_.heads.value_size;
    const Value by_head = reshape(context, out, {out.tensor.size() / size, size});
    return reshape(context, norm_(context, by_head), out.tensor.shape());
  }

  ColumnParallelLinear qkvz_;
  LinearWeights ba_;
  Parameter* convolution_;
  DeltaRuleWeights rule_;
  Norm norm_;
  RowParallelLinear output_;
  DropoutSite dropout_;
};

}  // namespace megalith::nn
