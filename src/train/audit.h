// Checks on the parameters of a running job: that replicas still have the same bits, and that every
// parameter gets a gradient.
#pragma once

#include <span>

#include "comm/world.h"
#include "params/placement.h"
#include "params/shard.h"

namespace megalith {

/// Compares the boxes that several ranks list under one name, and fails on all ranks with the name
/// of one that differs. Each tensor is one contiguous piece, as Shard::list() gives them.
void audit_copies(TensorMemory& memory, World& world, std::span<const PlacedTensor> tensors);

/// Warns about the parameters that no rank has given a gradient in the job's `iterations`, such as
/// an idle expert's. They are updated as if their gradient were zero. All ranks call it together.
void report_unused_parameters(World& world, std::span<const Shard> shards, int64_t iterations);

}  // namespace megalith
