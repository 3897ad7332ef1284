// The check that `train` makes before it allocates anything: does the job fit in memory?
#pragma once

#include <span>

#include "base/memory_limits.h"
#include "plan/dry_run.h"

namespace megalith {

/// Returns this rank's dry run. All ranks must call it, and all refuse if one does not fit.
/// `limits` are on this rank's host memory, and a shared one applies to the sum of a host's ranks.
/// The GPU's memory comes from `hardware`.
DryRun require_fit(World& world, const Workload& workload, const Hardware& hardware,
                   std::span<const MemoryLimit> limits);

}  // namespace megalith
