// Cross-entropy over a few classes, which every rank has whole.
#pragma once

#include "tape/context.h"

namespace megalith {

/// Adds to `term`. The logits are in the stream, and the labels are as select.h gives them.
void class_loss(Context& context, const Value& logits, const Tensor& labels, const LossTerm& term);

}  // namespace megalith
