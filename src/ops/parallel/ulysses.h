// Ulysses: an all-to-all over the Ulysses ranks turns this rank's tokens of all the heads into all
// the tokens of this rank's heads, and another turns attention's output back. With one rank
// neither does anything.
#pragma once

#include "ops/attention/heads.h"
#include "ops/batch.h"
#include "tape/context.h"

namespace megalith {

/// The result has the columns of HeadShard(heads, this rank's share of the axis).
Value scatter_heads(Context& context, const Value& x, const Heads& heads, Projection projection);

/// The inverse of scatter_heads(), for attention's output.
Value gather_heads(Context& context, const Value& x);

/// For a recurrent op, which needs whole sequences: the same exchange over the context-parallel
/// ranks too. The result has the rows of `batch.whole_segments`, and the columns of column_share().
Value scatter_columns(Context& context, const Batch& batch, const Value& x);

/// The inverse of scatter_columns().
Value gather_columns(Context& context, const Batch& batch, const Value& x);

inline Share column_share(const Mesh& mesh) {
  return {int64_t{mesh.sequence.rank()} * mesh.context.size() + mesh.context.rank(),
          mesh.token_ranks()};
}

}  // namespace megalith
