// Attention sinks: each head has a logit that joins the denominator of its softmax, and has no
// value. They are added to attention's finished results, so they work with cuDNN, FPDT and a KV
// cache alike. AttentionBackward needs no change either, if it is given the new results.
#pragma once

#include "kernels/launch.h"

namespace megalith {

/// lse = log(exp plain_lse + exp sink), and out = exp(plain_lse - lse) * plain_out.
struct AddSinks {
  Tensor sinks;      ///< [1, heads]
  Tensor plain_out;  ///< [queries, heads * head_size]
  Tensor plain_lse;  ///< fp32 [queries, heads]
  Tensor out;
  Tensor lse;

  MEGALITH_KERNEL;
};

/// Each query's term of the sinks' gradient: -exp(sink - lse) * (out · out_gradient).
struct AddSinksBackward {
  Tensor sinks;
  Tensor out;
  Tensor lse;
  Tensor out_gradient;
  Tensor terms;  ///< Like lse.

  MEGALITH_KERNEL;
};

}  // namespace megalith
