// T5's relative position bias: each head adds to a score a learned number for the distance from the
// query to the key. Near distances have a bucket each, and far ones share buckets that grow
// logarithmically.
#pragma once

#include "tape/context.h"

namespace megalith {

struct RelativeSettings {
  int64_t buckets = 32;
  int64_t max_distance = 128;  ///< From here on, all distances share the last bucket.
};

struct RelativeBiasWeights {
  Parameter* table = nullptr;  ///< [buckets, heads], split by heads over the tensor-parallel ranks.
  Tensor buckets;              ///< From distance_buckets().
};

/// The bucket of each distance from -max_distance to max_distance. A stack that looks both ways
/// gives each side half of them.
Tensor distance_buckets(Device& device, const RelativeSettings& settings, bool is_causal);

/// fp32 [distances, heads], as attention takes it. All the blocks of a stack use the one value.
Value relative_bias(Context& context, const RelativeBiasWeights& bias);

}  // namespace megalith
