// A causal depthwise convolution along the tokens of each segment, followed by SiLU:
// out[t] = silu(sum over j of weight[j] * x[t - (taps - 1) + j]), with zeros before the segment.
#pragma once

#include "base/host_device.h"
#include "kernels/attention.h"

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

/// Finds a token's segment, from the offsets on the device.
struct SegmentFinder {
  explicit SegmentFinder(const Segments& segments)
      : offsets(segments.offsets.data<int64_t>()), count(segments.count()) {}

  MEGALITH_HOST_DEVICE int64_t tokens_before(int64_t token) const {
    return token - offsets[segment_of(token)];
  }

  MEGALITH_HOST_DEVICE int64_t tokens_after(int64_t token) const {
    return offsets[segment_of(token) + 1] - token - 1;
  }

  MEGALITH_HOST_DEVICE int64_t segment_of(int64_t token) const {
    int64_t segment = 0;
    for (int64_t past = count; past - segment > 1;) {
      const int64_t middle = (segment + past) / 2;
      (offsets[middle] <= token ? segment : past) = middle;
    }
    return segment;
  }

  const int64_t* offsets;
  int64_t count;
};

}  // namespace megalith
