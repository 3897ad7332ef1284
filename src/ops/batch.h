// A micro-batch on the device. Sequences are packed back to back, with no padding between them.
//
// Ranks that share a micro-batch's tokens take equal runs of it: first along the sequence axis, and
// with sequence parallelism each of those runs again along the tensor axis.
#pragma once

#include <memory>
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

  // The same of an encoder's output, which come with the first batch.
  std::vector<Tensor> source_layers;
  Segments source_segments;
};

class ChunkHistory;

/// Where a chunk lies in its micro-batch. Only its first segment can have begun before it.
struct ChunkPlace {
  int64_t index = 0;
  int64_t reach = 0;       ///< That segment's tokens in earlier chunks.
  int64_t continuing = 0;  ///< And in this one.
  int64_t in_sample = 0;   ///< The place of the chunk's first token in its sample.
};

/// Each tensor is int64 with a row for every token, as in HostBatch.
struct Batch {
  // This rank's run along the sequence axis.
  Tensor tokens;
  Tensor labels;
  Tensor positions;
  Tensor token_types;

  // The whole micro-batch, as attention sees it.
  Segments segments;
  Tensor origins;  ///< Only dropout needs them.
  KeyValueCache* cache = nullptr;

  Extent stream;  ///< The tokens for which this rank holds the residual stream.
  int64_t samples = 0;
  int64_t real_tokens = 0;  ///< Those before the filling.

  std::shared_ptr<const Batch> source;  ///< What an encoder reads, if there is any.
  const HostBatch* host = nullptr;      ///< For ops that pick tokens by their labels.

  std::vector<Batch> chunks;  ///< What the blocks run on instead, if any; see chunked_batch.h.

  // Of such a chunk.
  ChunkPlace place;
  std::shared_ptr<ChunkHistory> history;  ///< That of the block which is running.
};

/// Whatever is empty is left out. Tokens that do not divide among the ranks get a last segment of
/// filling, which has no targets. The result refers to `host`.
Batch upload(Device& device, const Mesh& mesh, bool shards_tokens, const HostBatch& host);

}  // namespace megalith
