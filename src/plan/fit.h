// Whether a job that is about to start fits in memory. Each rank rehearses an update of its
// stage, as `plan` does, and the ranks of a host add up what they take of the limits that they
// share.
#pragma once

#include <span>

#include "base/memory_limits.h"
#include "plan/rehearsal.h"

namespace megalith {

/// All ranks call it together, and all refuse if one lacks room. `limits` are those of this rank's
/// host memory; a GPU's is in `hardware`. Returns what this rank will take.
Rehearsal require_fit(World& world, const Workload& workload, const Hardware& hardware,
                      std::span<const MemoryLimit> limits);

}  // namespace megalith
