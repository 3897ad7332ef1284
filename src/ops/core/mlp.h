// down(activation(up(x))) as one op, so that the activation's result need not be kept.
#pragma once

#include "kernels/activation.h"
#include "ops/core/linear.h"

namespace megalith {

struct MlpWeights {
  LinearWeights up;  ///< Column-parallel. With a gate, its rows and then the other branch's.
  Activation activation = Activation::kGeluTanh;
  LinearWeights down;  ///< Row-parallel.
};

Value mlp(Context& context, const Value& x, const MlpWeights& weights,
          const Residual& residual = {});

}  // namespace megalith
