// A micro-batch that passes through each block in chunks of consecutive tokens (FPDT).
//
// Ranks that share its tokens take an equal run of every chunk, so that an all-to-all or an
// all-gather yields one whole chunk. A rank's stream is its runs in turn.
#pragma once

#include "ops/batch.h"

namespace megalith {

/// For a decoder alone. The result has the rows of that order, which serve the embedding and the
/// head; only its `chunks` have segments. Their length is rounded up to divide among the ranks.
Batch upload_in_chunks(Device& device, const Mesh& mesh, bool shards_tokens, const HostBatch& host,
                       int64_t chunk_tokens);

}  // namespace megalith
