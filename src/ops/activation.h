// Functions of single elements, outside an MLP.
#pragma once

#include "kernels/activation.h"
#include "tape/context.h"

namespace megalith {

/// Of a kind without a gate.
Value activate(Context& context, const Value& x, Activation kind);

Value scale(Context& context, const Value& x, float factor);

}  // namespace megalith
