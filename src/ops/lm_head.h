// From hidden states to the vocabulary.
#pragma once

#include "ops/batch.h"
#include "tape/context.h"

namespace megalith {

/// Adds the cross-entropy of every target to the context's loss. The head, the loss and both
/// gradients run on a chunk of tokens at a time, so the logits of a whole batch never exist.
/// `weight` is split like a word embedding; its padding takes no part.
void lm_loss(Context& context, const Batch& batch, const Value& x, Parameter* weight);

/// The fp32 logits [1, vocabulary] that follow the last token, in one process and with no gradient.
Value last_logits(Context& context, const Value& x, const Parameter* weight);

}  // namespace megalith
