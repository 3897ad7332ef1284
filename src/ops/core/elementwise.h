// Elementwise ops.
#pragma once

#include "kernels/activation.h"
#include "kernels/gate.h"
#include "tape/context.h"

namespace megalith {

/// Works in place if `a` is moved in.
Value add(Context& context, Value a, const Value& b);

Value scale(Context& context, const Value& x, float factor);

/// A gated kind takes the gate's columns and then the other branch's, and gives half as many.
Value activate(Context& context, const Value& x, Activation kind);

/// x times the sigmoid or the SiLU of `gate`, which has the same shape.
Value gated(Context& context, const Value& x, const Value& gate, GateKind kind);

}  // namespace megalith
