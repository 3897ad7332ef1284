// x · transpose(weight) + bias, out of the residual stream and back into it.
//
// Along the tensor axis, a layer that reads the stream is split by its outputs and one that writes
// to it by its inputs (Megatron's column and row parallelism), so a pair needs one sum.
#pragma once

#include "kernels/dropout.h"
#include "ops/gemms.h"

namespace megalith {

/// Turns a result y into stream + dropout(y). Where it can, the matrix product adds it.
struct Residual {
  Value stream;
  DropoutMask dropout;
};

/// Out of the stream.
Value linear(Context& context, const Value& x, const Linear& weights);

/// Into the stream.
Value linear(Context& context, const Value& x, const Linear& weights, const Residual& residual);

/// Within the stream, with weights that are whole on every rank.
Value dense(Context& context, const Value& x, const Linear& weights);

// The parts of the first two, for ops that hold a linear layer.

Tensor project_from_stream(Context& context, const Value& x, const Linear& weights);
void project_from_stream_backward(Context& context, const Factor& gradient, const Value& x,
                                  const Linear& weights);
Tensor project_into_stream(Context& context, const Factor& x, const Linear& weights,
                           const Residual& residual);

/// Sums the terms of all ranks of the tensor axis, perhaps in place, and adds the residual.
Tensor add_to_stream(Context& context, const Tensor& terms, const Residual& residual);

/// Hands the stream's gradient on, and returns that of the result which was added to it. It may
/// take_bias_gradient() from the `layer` that made that result.
Tensor residual_backward(Context& context, const Tensor& gradient, const Slot& stream,
                         const DropoutMask& dropout, Linear* layer = nullptr);

}  // namespace megalith
