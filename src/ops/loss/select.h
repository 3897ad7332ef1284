// Picks the few tokens of the residual stream that a head is to see.
//
// The result is a stream too: where tensor-parallel ranks share the tokens, each picks among its
// own, and all pad to the same count with rows of zeros that have no label.
#pragma once

#include "ops/batch.h"
#include "tape/context.h"

namespace megalith {

struct Selected {
  Value x;
  Tensor labels;  ///< For the rows of all those ranks, rank after rank.
};

/// Whether so many tokens lack a label, as a chat's prompts do, that a head should not see them.
/// The answer is the same on all ranks that share the micro-batch.
bool has_sparse_targets(const Batch& batch);

/// The tokens that have a label.
Selected select_targets(Context& context, const Batch& batch, const Value& x);

/// The last token of each segment, when generating. Every rank has all the tokens.
Value select_last_tokens(Context& context, const Batch& batch, const Value& x);

/// The first token of each sample, with the label of its sentences.
Selected select_first_tokens(Context& context, const Batch& batch, const Value& x);

}  // namespace megalith
