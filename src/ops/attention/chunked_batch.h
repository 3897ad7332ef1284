// A micro-batch that passes through each block in chunks of consecutive tokens (FPDT).
//
// Ranks that share its tokens take an equal run of every chunk, so that an all-to-all or an
// all-gather yields one whole chunk. A rank's residual stream is its runs, one after another.
#pragma once

#include <vector>

#include "ops/batch.h"

namespace megalith {

/// Where a chunk lies in its micro-batch. Only its first segment can have begun before it.
struct ChunkPlace {
  int64_t index = 0;
  int64_t reach = 0;       ///< That segment's tokens in earlier chunks.
  int64_t continuing = 0;  ///< That segment's tokens in this chunk.
  int64_t in_sample = 0;   ///< The position of the chunk's first token in its sample.
};

struct ChunkedBatch {
  Batch whole;  ///< For the embedding and the head: it has the rows of the stream, but no segments.
  std::vector<std::pair<Batch, ChunkPlace>> chunks;
};

/// For a decoder-only model. The chunks' length is rounded up to divide among the ranks.
ChunkedBatch upload_in_chunks(Device& device, Mesh& mesh, bool sequence_parallel,
                              const HostBatch& host, int64_t chunk_tokens);

}  // namespace megalith
