// The two collectives between the residual stream and a tensor-parallel GEMM. Each is the other's
// backward pass, and with one rank neither does anything.
#pragma once

#include "tape/context.h"

namespace megalith {

/// From the stream to all the tokens: an all-gather under sequence parallelism.
Pending gather_tokens(Context& context, const Tensor& stream);

/// From each rank's partial result for all the tokens to their sum in the stream: an all-reduce in
/// place, or a reduce-scatter under sequence parallelism.
Pending reduce_tokens(Context& context, const Tensor& partial);

/// gather_tokens() as an op, which is Megatron's copy_to_tensor_model_parallel_region.
Value enter_tensor_parallel(Context& context, const Value& x);

/// What must be added only once to a sum over the ranks, such as a bias, is added by rank 0.
inline Tensor on_first_rank(const Context& context, const Tensor& addend) {
  return context.mesh.tensor.rank() == 0 ? addend : Tensor();
}

}  // namespace megalith
