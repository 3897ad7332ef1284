// Causal self-attention on the result of one fused projection.
#pragma once

#include "ops/dropout.h"
#include "ops/heads.h"

namespace megalith {

struct SelfAttention {
  Heads heads;             ///< This rank's, along the tensor axis.
  int64_t first_head = 0;  ///< The number of the first of them in the whole model.
  DropoutSite dropout;
  int64_t layer = 0;  ///< Its place in a key/value cache.
};

/// With a cache in the batch, the new keys and values join those that it holds.
Value attention(Context& context, const Batch& batch, const Value& qkv, const SelfAttention& site);

}  // namespace megalith
