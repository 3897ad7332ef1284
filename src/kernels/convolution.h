// A causal depthwise convolution along the tokens of each segment, followed by SiLU:
// out[t] = silu(sum over j of weight[j] * x[t - (taps - 1) + j]), with zeros before the segment.
#pragma once

#include "kernels/launch.h"
#include "kernels/segments.h"

namespace megalith {

struct ConvolutionOperands {
  Tensor x;       ///< [tokens, channels]
  Tensor weight;  ///< [taps, channels]; may have a stride.
  Segments segments;

  void check() const;
};

struct CausalConvolution {
  ConvolutionOperands operands;
  Tensor out;

  MEGALITH_KERNEL;
};

struct CausalConvolutionBackward {
  ConvolutionOperands operands;
  Tensor out_gradient;          ///< Is left holding the gradient of SiLU's argument.
  Tensor x_gradient;            ///< Overwritten.
  Destination weight_gradient;  ///< Optional; may have a stride.

  MEGALITH_KERNEL;
};

}  // namespace megalith
