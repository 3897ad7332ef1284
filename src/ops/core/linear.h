// x · transpose(weight) + bias, in Megatron's three forms of tensor parallelism.
//
// A column-parallel layer is split by its outputs and reads the residual stream. A row-parallel
// layer is split by its inputs and writes to the stream, so a pair of them needs one all-reduce.
//
// The forward collectives overlap with the GEMMs of other chunks of tokens. The backward ones
// mostly overlap with weight gradients, which wait for the next collective if none is in flight.
#pragma once

#include <functional>
#include <utility>

#include "kernels/dropout.h"
#include "ops/core/gemms.h"
#include "ops/parallel/token_chunks.h"

namespace megalith {

/// Turns a result y into stream + dropout(y), inside the GEMM where possible. Both are optional.
struct Residual {
  Value stream;
  DropoutMask dropout;
};

/// The weights are replicated on every tensor-parallel rank.
Value linear(Context& context, const Value& x, const LinearWeights& weights);

Value column_parallel_linear(Context& context, const Value& x, const LinearWeights& weights);

Value row_parallel_linear(Context& context, const Value& x, const LinearWeights& weights,
                          const Residual& residual = {});

// The halves of those ops, for fused ops that contain a linear layer.

Tensor column_parallel_forward(Context& context, const Value& x, const LinearWeights& weights);
void column_parallel_backward(Context& context, const GemmOperand& gradient, const Value& x,
                              const LinearWeights& weights, When when = When::kNow);

Tensor row_parallel_forward(Context& context, const GemmOperand& x, const LinearWeights& weights,
                            const Residual& residual);

/// The forward pass by chunks, but not in FP8. It also writes each chunk to `whole`, if there is
/// one.
ChunkSource column_parallel_chunks(Context& context, const TokenChunks& chunks, const Tensor& x,
                                   const LinearWeights& weights, const Tensor& whole);

/// The forward pass by chunks. It postpones its work, and asks for each chunk of x when it is due.
Tensor row_parallel_chunks(Context& context, const TokenChunks& chunks,
                           std::function<GemmOperand(int64_t chunk)> x,
                           const LinearWeights& weights, const Residual& residual);

/// Room for the result of a column-parallel layer.
Tensor empty_column_parallel_result(Context& context, const TokenChunks& chunks,
                                    const LinearWeights& weights);

/// Sums the partial results of all tensor-parallel ranks, perhaps in place, and adds the residual.
Tensor reduce_and_add(Context& context, const Tensor& partial, const Residual& residual);

/// The backward pass of reduce_and_add(). It keeps no activation alive.
class ResidualBackward {
 public:
  explicit ResidualBackward(const Residual& residual)
      : stream_(residual.stream.tensor ? residual.stream.slot : nullptr),
        dropout_(residual.dropout) {}

  /// Passes the gradient on to the stream, and returns that of the partial result.
  Tensor operator()(Context& context, const Tensor& gradient) const;

  /// The same through the row-parallel `layer` that made that result: returns the gradients of its
  /// result and of its input, the second without LoRA's term. It may take_bias_gradient() from the
  /// layer.
  std::pair<GemmOperand, Tensor> operator()(Context& context, const Tensor& gradient,
                                            LinearWeights& layer) const;

 private:
  Tensor pass_on(Context& context, const Tensor& gradient, const Destination& bias_gradient) const;

  Slot stream_;
  DropoutMask dropout_;
};

}  // namespace megalith
