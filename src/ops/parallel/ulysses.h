// Ulysses: an all-to-all over the Ulysses ranks turns this rank's tokens of all the heads into all
// the tokens of this rank's heads, and another turns attention's output back. With one rank
// neither does anything.
#pragma once

#include "ops/attention/heads.h"
#include "tape/context.h"

namespace megalith {

/// The result has the columns of HeadShard(heads, this rank's share of the axis).
Value scatter_heads(Context& context, const Value& x, const Heads& heads, Projection projection);

/// The result has this rank's equal run of the columns.
Value scatter_heads(Context& context, const Value& x);

/// The inverse of that.
Value gather_heads(Context& context, const Value& x);

}  // namespace megalith
