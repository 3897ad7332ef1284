// Attention among the tokens of a batch, and from them to an encoder's.
#pragma once

#include "ops/dropout.h"
#include "ops/heads.h"

namespace megalith {

struct AttentionSite {
  Heads heads;             ///< This rank's, along the tensor axis.
  int64_t first_head = 0;  ///< The number of the first of them in the whole model.
  DropoutSite dropout;
  int64_t layer = 0;  ///< Its place in a key/value cache.
  AttentionMask sight;
  float scale = 1;  ///< On the products of queries and keys.
};

/// `bias` is that of relative_bias(), or has no tensor. With a cache in the batch, the new keys and
/// values join those that it holds. A batch that is a chunk also attends to those before it.
Value attention(Context& context, const Batch& batch, const Value& qkv, const Value& bias,
                const AttentionSite& site);

/// `keys_values` has a row for each token of the batch's source. A cache keeps them for the batches
/// that follow, which have no source.
Value cross_attention(Context& context, const Batch& batch, const Value& queries,
                      const Value& keys_values, const AttentionSite& site);

}  // namespace megalith
