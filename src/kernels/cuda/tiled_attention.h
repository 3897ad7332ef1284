// Our own attention, for every type, head size and set of segments, in the manner of
// FlashAttention-2: scores exist only in registers, one tile at a time.
#pragma once

#include "kernels/attention.h"

namespace megalith::gpu {

void attend_in_tiles(CudaDevice& device, const AttentionOperands& operands);

/// Finds the scores twice, once for the queries' gradient and once for that of the keys and values,
/// so that each result has one writer and needs no atomics.
void attend_backward_in_tiles(CudaDevice& device, const AttentionBackward& kernel);

}  // namespace megalith::gpu
