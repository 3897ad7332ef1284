// A micro-batch on the device. Sequences are packed back to back, with no padding between them.
#pragma once

#include <vector>

#include "data/batch.h"
#include "kernels/attention.h"

namespace megalith {

/// The keys and values of one sequence's earlier tokens, which generation keeps.
struct KeyValueCache {
  int64_t capacity = 0;        ///< In tokens.
  int64_t length = 0;          ///< The tokens before the current batch; the caller moves it on.
  std::vector<Tensor> layers;  ///< [capacity, keys then values]; attention adds them as needed.
};

/// Each tensor is int64 with a row for every token, as in HostBatch.
struct Batch {
  Tensor tokens;
  Tensor labels;  ///< Without them a model gives the last token's logits instead of a loss.
  Tensor positions;
  Tensor origins;  ///< Only dropout needs them.
  Segments segments;
  KeyValueCache* cache = nullptr;
};

/// Labels and origins that are empty are left out.
Batch upload(Device& device, const HostBatch& host);

}  // namespace megalith
