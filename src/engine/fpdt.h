// FPDT: a block runs on one chunk of its tokens at a time, and again before that chunk's backward
// pass, in all but its attention. The block does not know: a chunk is a batch like any other, and
// attention alone looks beyond it (ops/chunk_history.h).
#pragma once

#include "engine/activation_stash.h"

namespace megalith {

/// `batch` is from upload_in_chunks(), and `block` carries nothing but its stream. The chunks'
/// inputs go on the shelf, and what attention keeps goes to the `host` if there is one.
Value run_in_chunks(Context& context, const Batch& batch, const Layer& block, const Value& x,
                    ActivationStash& shelf, HostLink* host);

}  // namespace megalith
