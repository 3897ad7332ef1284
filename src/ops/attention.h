// Causal self-attention on the result of one fused projection.
#pragma once

#include "ops/batch.h"
#include "tape/context.h"

namespace megalith {

/// The columns of a fused projection are all the queries, then all the keys, then all the values.
struct Heads {
  int64_t queries = 0;
  int64_t key_values = 0;
  int64_t size = 0;

  int64_t query_width() const { return queries * size; }
  int64_t key_width() const { return key_values * size; }
  int64_t fused_width() const { return query_width() + 2 * key_width(); }
};

/// With a cache in the batch, the new keys and values join those kept for `layer`.
Value attention(Context& context, const Batch& batch, const Value& qkv, const Heads& heads,
                const DropoutMask& dropout, int64_t layer);

}  // namespace megalith
