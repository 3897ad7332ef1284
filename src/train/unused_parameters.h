// A parameter without a gradient is updated as if that were zero, and harms nothing. One that never
// has one is still worth a word: it is an idle expert, or a part that the data does not reach.
#pragma once

#include <span>

#include "comm/world.h"
#include "params/shard.h"

namespace megalith {

/// Names the parameters that no rank has given a gradient in the `iterations` since it started. All
/// ranks call it together.
void report_unused_parameters(World& world, std::span<const Shard> shards, int64_t iterations);

}  // namespace megalith
