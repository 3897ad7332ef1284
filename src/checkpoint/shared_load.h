// Loads tensors of which many ranks hold copies. Each rank reads a part and an all-gather does the
// rest, so the job reads each element once, and no rank opens the files of all hosts.
#pragma once

#include "checkpoint/tensor_source.h"
#include "comm/group.h"

namespace megalith {

/// Like load_tensors(), for all ranks of `copies` with the same tensors, each of which is one
/// contiguous piece. A rank that cannot read throws only after the last collective.
void load_copies(Device& device, Group& copies, TensorMemory& memory, const TensorSource& source,
                 std::span<const PlacedTensor> tensors);

}  // namespace megalith
