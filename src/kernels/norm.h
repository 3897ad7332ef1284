// LayerNorm and RMSNorm over the features of each token.
#pragma once

#include "kernels/fp8.h"
#include "kernels/launch.h"

namespace megalith {

enum class NormKind { kLayer, kRms };

/// out = (x - mean) / sqrt(variance + epsilon) * (weight_offset + weight) + bias; RMSNorm takes the
/// mean to be 0.
struct Norm {
  NormKind kind = NormKind::kLayer;
  float epsilon = 0;
  Tensor x;       ///< [tokens, hidden]
  Tensor weight;  ///< [1, hidden]
  Tensor bias;    ///< Optional [1, hidden].
  Tensor out;
  Tensor statistics;        ///< Written: [tokens, 2], the mean and 1 / sqrt(variance + epsilon).
  float weight_offset = 0;  ///< Added in fp32, where a small weight keeps all its bits.

  MEGALITH_KERNEL;
};

struct NormToFp8 {
  Norm norm;  ///< In bf16, and without an `out`.
  Fp8Matrix out;

  MEGALITH_KERNEL;
};

struct NormBackward {
  NormKind kind = NormKind::kLayer;
  Tensor x;
  Tensor weight;
  Tensor statistics;
  Tensor out_gradient;
  Destination x_gradient;
  Destination weight_gradient;
  Destination bias_gradient;  ///< Optional.
  float weight_offset = 0;

  MEGALITH_KERNEL;
};

}  // namespace megalith
