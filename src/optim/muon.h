// Muon on whole matrices, however they are cut among ranks. One rank orthogonalises each matrix.
//
// It goes through the units in rounds, each with about one unit for every replica:
// 1. The replicas gather each unit's directions, as ZeRO gathers its weights, and each keeps the
//    matrices that were dealt to it.
// 2. Along the tensor axis the ranks join those matrices, and each takes one at a time.
// 3. The results go back the same way, as sums with zeros, so every copy has the same bits.
#pragma once

#include <span>

#include "comm/mesh.h"
#include "optim/portion.h"

namespace megalith {

/// Updates those portions of the shards whose rule is Muon. All ranks call it together.
void muon_step(Device& device, Mesh& mesh, const OptimizerSettings& settings,
               const StepScalars& step, std::span<const Shard> shards,
               std::span<const Portion> portions);

}  // namespace megalith
