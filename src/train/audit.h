// Checks that the copies of a tensor on different ranks still have the same bits.
#pragma once

#include <span>

#include "comm/world.h"
#include "params/placement.h"

namespace megalith {

/// Compares the boxes that several ranks list under one name, and fails on all ranks with the name
/// of one that differs. Each tensor is one contiguous piece, as Shard::list() gives them.
void audit_copies(TensorMemory& memory, World& world, std::span<const PlacedTensor> tensors);

}  // namespace megalith
