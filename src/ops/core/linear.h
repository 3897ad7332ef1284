// x · transpose(weight) + bias, in Megatron's three forms of tensor parallelism.
//
// A column-parallel layer is split by its outputs and reads the residual stream. A row-parallel
// layer is split by its inputs and writes to the stream, so a pair of them needs one all-reduce.
#pragma once

#include "kernels/dropout.h"
#include "ops/core/gemms.h"

namespace megalith {

/// Turns a result y into stream + dropout(y), inside the GEMM where possible. Both are optional.
struct Residual {
  Value stream;
  DropoutMask dropout;
};

/// With weights that are replicated on every tensor-parallel rank.
Value linear(Context& context, const Value& x, const LinearWeights& weights);

Value column_parallel_linear(Context& context, const Value& x, const LinearWeights& weights);

Value row_parallel_linear(Context& context, const Value& x, const LinearWeights& weights,
                          const Residual& residual = {});

// The halves of those ops, for fused ops that contain a linear layer.

Tensor column_parallel_forward(Context& context, const Value& x, const LinearWeights& weights);
void column_parallel_backward(Context& context, const GemmOperand& gradient, const Value& x,
                              const LinearWeights& weights);

Tensor row_parallel_forward(Context& context, const GemmOperand& x, const LinearWeights& weights,
                            const Residual& residual);

/// Sums the partial results of all tensor-parallel ranks, perhaps in place, and adds the residual.
Tensor reduce_and_add(Context& context, const Tensor& partial, const Residual& residual);

/// The backward pass of reduce_and_add(). It keeps no activation alive.
class ResidualBackward {
 public:
  explicit ResidualBackward(const Residual& residual)
      : stream_(residual.stream.tensor ? residual.stream.slot : nullptr),
        dropout_(residual.dropout) {}

  /// Passes the gradient on to the stream, and returns that of the partial result. It may
  /// take_bias_gradient() from the `layer` that made that result.
  Tensor operator()(Context& context, const Tensor& gradient, LinearWeights* layer = nullptr) const;

 private:
  Slot stream_;
  DropoutMask dropout_;
};

}  // namespace megalith
