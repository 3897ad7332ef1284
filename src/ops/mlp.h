// down(activation(up(x))) as one op, so that the activation's result need not be kept.
#pragma once

#include "kernels/activation.h"
#include "ops/linear.h"

namespace megalith {

struct Mlp {
  Linear up;  ///< For SwiGLU, the gate's rows and then the other branch's.
  Activation activation = Activation::kGeluTanh;
  Linear down;
};

Value mlp(Context& context, const Value& x, const Mlp& weights, const Residual& residual);

}  // namespace megalith
