// Takes tokens to their experts' rows, and the results back. A rank may have no rows at all; its
// ops still run in both directions, so that no other rank is left waiting.
#pragma once

#include "ops/moe/expert_layout.h"

namespace megalith {

/// A copy of each token in the row of each of its choices, and zeros in the gaps, if there are any.
Value dispatch(Context& context, const Value& x, const TokenPermutation& permutation);

/// The all-to-all over the expert-parallel ranks.
Value exchange(Context& context, const Value& rows, const DispatchPlan& plan);

/// For each token, the sum of its rows times their gates.
Value combine(Context& context, const Value& rows, const Value& gates,
              const TokenPermutation& permutation);

}  // namespace megalith
