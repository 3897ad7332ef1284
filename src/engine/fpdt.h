// FPDT: a block runs on one chunk of its tokens at a time, and again before that chunk's backward
// pass, in all but its attention. The block does not know: a chunk is a batch like any other, and
// attention alone looks beyond it (ops/attention/fpdt.h).
#pragma once

#include "engine/activation_stash.h"
#include "ops/attention/chunked_batch.h"

namespace megalith {

/// `block` takes nothing but its stream. The chunks'
/// inputs go into the stash, and what attention keeps goes to the `host` if there is one.
Value run_in_chunks(Context& context, const ChunkedBatch& batch, const Layer& block, const Value& x,
                    ActivationStash& stash, HostLink* host);

}  // namespace megalith
