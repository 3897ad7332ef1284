// An L2 penalty on a hidden state. It is the shortest example of a loss op.
#pragma once

#include "ops/batch.h"
#include "tape/context.h"

namespace megalith {

/// Adds the squares of a block's value to `term`, without the batch's padding. `x` has the rows of
/// the residual stream. It does nothing if the term is empty.
void sum_of_squares(Context& context, const Batch& batch, const Value& x, const LossTerm& term);

}  // namespace megalith
