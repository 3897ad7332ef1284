// From hidden states to the vocabulary. The head's outputs are split like a word embedding's rows,
// and their padding takes no part.
#pragma once

#include "ops/batch.h"
#include "ops/linear.h"

namespace megalith {

/// Adds the cross-entropy of every target to the context's loss. The head, the loss and the
/// gradients run on a chunk of tokens at a time, so the logits of a whole batch never exist.
void lm_loss(Context& context, const Value& x, const Tensor& all_labels, const Linear& head);

/// fp32 [rows of x, vocabulary], in one process and with no gradient.
Value logits_of(Context& context, const Tensor& x, const Linear& head);

/// How a decoder ends: with the loss, or with the logits that follow its last token.
Values predict_next(Context& context, const Batch& batch, const Value& x, const Linear& head);

}  // namespace megalith
