// A micro-batch on the device. Sequences are packed back to back, with no padding between them.
//
// Ranks that share a micro-batch's tokens take equal runs of it: first along the sequence axis, and
// with sequence parallelism each of those runs again along the tensor axis.
#pragma once

#include <vector>

#include "comm/mesh.h"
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
  // This rank's run along the sequence axis.
  Tensor tokens;
  Tensor labels;  ///< Without them a model gives the last token's logits instead of a loss.
  Tensor positions;

  // The whole micro-batch, as attention sees it.
  Segments segments;
  Tensor origins;  ///< Only dropout needs them.
  KeyValueCache* cache = nullptr;

  Extent stream;  ///< The tokens for which this rank holds the residual stream.
};

/// Labels and origins that are empty are left out. Tokens that do not divide among the ranks get a
/// last segment of filling, which has no targets.
Batch upload(Device& device, const Mesh& mesh, bool shards_tokens, const HostBatch& host);

}  // namespace megalith
