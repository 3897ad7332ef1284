// The two ops of a gated delta net that look along the sequence. Both start afresh in each segment,
// unless the batch's AttentionStrategy carries their state over from an earlier batch.
//
// They take all the tokens of the micro-batch and this rank's columns, as scatter_columns() gives
// them, and apply the matching columns of their parameters.
#pragma once

#include "kernels/delta_rule.h"
#include "ops/batch.h"
#include "tape/context.h"

namespace megalith {

/// The depthwise convolution and SiLU of kernels/convolution.h. `weight` is [taps, channels].
Value causal_convolution(Context& context, const Batch& batch, const Value& x, Parameter* weight);

struct DeltaRuleWeights {
  DeltaHeads heads;  ///< This tensor-parallel rank's heads.
  Parameter* log_rates = nullptr;
  Parameter* step_biases = nullptr;
};

/// The gated delta rule of kernels/delta_rule.h, which also gives the order of the columns.
Value delta_rule(Context& context, const Batch& batch, const Value& qkv, const Value& gates,
                 const DeltaRuleWeights& weights);

}  // namespace megalith
