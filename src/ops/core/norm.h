// LayerNorm and RMSNorm.
#pragma once

#include <vector>

#include "kernels/norm.h"
#include "tape/context.h"

namespace megalith {

struct NormWeights {
  NormKind kind = NormKind::kLayer;
  float epsilon = 0;
  Parameter* weight = nullptr;
  Parameter* bias = nullptr;  ///< Optional.
  float weight_offset = 0;    ///< The gain is the weight plus this.
};

Value norm(Context& context, const Value& x, const NormWeights& weights);

/// The same for a result that only one of a block's linear layers reads. In FP8 it is cast at once,
/// unless it must first be gathered.
Value norm_for_linear(Context& context, const Value& x, const NormWeights& weights);

/// Normalises each head in some columns of x by itself, as Qwen3 does its queries and its keys. A
/// head is as wide as the weight. Works in place if `x` is moved in.
Value norm_heads(Context& context, Value x, const Extent& columns, const NormWeights& weights);

/// Normalises a projection whose columns are split over the tensor-parallel ranks, as OLMo 2 does
/// its queries and its keys. This rank's `bands` of it lie side by side in x, from `first_column`
/// on. Each rank has the whole weight, and gets a part of its gradient. Works in place if `x` is
/// moved in.
Value norm_across_ranks(Context& context, Value x, int64_t first_column,
                        const std::vector<Band>& bands, const NormWeights& weights);

}  // namespace megalith
