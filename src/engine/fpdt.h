// FPDT: a block runs on one chunk of its tokens at a time. Before that chunk's backward pass it is
// recomputed, except for attention itself. The block need not know, since a chunk is a batch like
// any other, and only attention looks beyond it (ops/attention/fpdt.h).
#pragma once

#include "engine/activation_stash.h"
#include "ops/attention/chunked_batch.h"

namespace megalith {

/// `block` must take nothing but its residual stream. The chunks' inputs go into the stash, and
/// what attention keeps goes to the `host` if there is one.
Value run_in_chunks(Context& context, const ChunkedBatch& batch, const Layer& block, const Value& x,
                    ActivationStash& stash, HostLink* host);

}  // namespace megalith
