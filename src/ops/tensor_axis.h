// The two ways between the residual stream and a matrix product that is split along the tensor
// axis. Each is the other's backward pass, and with one rank neither does anything.
#pragma once

#include "tape/context.h"

namespace megalith {

/// From the stream to all the tokens: an all-gather under sequence parallelism.
Pending gather_tokens(Context& context, const Tensor& stream);

/// From each rank's terms for all the tokens to their sum in the stream: an all-reduce in place, or
/// a reduce-scatter under sequence parallelism.
Pending sum_into_stream(Context& context, const Tensor& terms);

/// What is added once to such a sum, like a bias, is added by the first rank alone.
inline Tensor once(const Context& context, const Tensor& addend) {
  return context.mesh.tensor.rank() == 0 ? addend : Tensor();
}

}  // namespace megalith
