// Muon on whole matrices, however they are sharded. One rank orthogonalises each matrix.
//
// Units are processed in rounds, each with about one unit per data-parallel rank:
// 1. The ranks all-gather each unit's directions, and each keeps the matrices assigned to it.
// 2. The tensor-parallel ranks assemble those matrices, and each orthogonalises one at a time.
// 3. The results go back the same way, as sums with zeros, so every copy has the same bits.
#pragma once

#include <span>

#include "optim/param_groups.h"

namespace megalith {

/// Updates the groups whose optimizer is Muon. All ranks call it together.
void muon_step(Device& device, Mesh& mesh, const OptimizerSettings& settings,
               const StepScalars& step, std::span<const Shard> shards, const ParamGroups& groups);

}  // namespace megalith
