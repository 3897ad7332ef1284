// Ulysses: an all-to-all along the sequence axis turns this rank's tokens of all the heads into all
// the tokens of this rank's heads, and another turns attention's output back. With one rank
// neither does anything.
#pragma once

#include "ops/heads.h"
#include "tape/context.h"

namespace megalith {

/// The result has the columns of HeadShare(heads, this rank's share of the axis).
Value share_heads(Context& context, const Value& x, const Heads& heads, Projection projection);

Value share_tokens(Context& context, const Value& mixed);

}  // namespace megalith
