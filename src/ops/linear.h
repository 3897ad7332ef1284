// x · transpose(weight) + bias, with the residual connection that may follow it.
#pragma once

#include "kernels/dropout.h"
#include "tape/context.h"

namespace megalith {

struct Linear {
  Parameter* weight = nullptr;  ///< [outputs, inputs]
  Parameter* bias = nullptr;    ///< Optional [1, outputs].
};

/// Turns an op's result y into stream + dropout(y). Without dropout the matrix product adds it.
struct Residual {
  Value stream;
  DropoutMask dropout;
};

Value linear(Context& context, const Value& x, const Linear& weights,
             const Residual& residual = {});

// The three products of a linear layer, for ops that hold one.

Tensor project(Device& device, const Tensor& x, const Linear& weights,
               const Residual& residual = {});
void input_gradient(Device& device, const Tensor& gradient, const Linear& weights,
                    const Destination& x_gradient);
void weight_gradients(Device& device, const Tensor& gradient, const Tensor& x,
                      const Linear& weights);

}  // namespace megalith
