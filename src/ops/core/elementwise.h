// Elementwise ops.
#pragma once

#include "kernels/activation.h"
#include "tape/context.h"

namespace megalith {

/// Works in place if `a` is moved in.
Value add(Context& context, Value a, const Value& b);

Value scale(Context& context, const Value& x, float factor);

/// A gated kind takes the gate's columns and then the other branch's, and gives half as many.
Value activate(Context& context, const Value& x, Activation kind);

}  // namespace megalith
