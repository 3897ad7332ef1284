// Picks the few tokens of the residual stream that a head is to see.
//
// The result is a stream too: where tensor-parallel ranks share the tokens, each picks among its
// own, and all are filled up to one count with zeros that have no label.
#pragma once

#include "ops/batch.h"
#include "tape/context.h"

namespace megalith {

struct Selected {
  Value x;
  Tensor labels;  ///< Of all those ranks' rows in turn.
};

/// The tokens that have a label.
Selected select_targets(Context& context, const Batch& batch, const Value& x);

/// The first token of each sample, with the label of its sentences.
Selected select_first_tokens(Context& context, const Batch& batch, const Value& x);

}  // namespace megalith
