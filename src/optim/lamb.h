// LAMB, with one trust ratio for each whole parameter, however it is sharded. An update takes two
// small collectives, over the data-parallel and the tensor-parallel ranks, and two more with
// experts.
#pragma once

#include "optim/param_groups.h"

namespace megalith {

/// All ranks call it together, with one group per shard.
void lamb_step(Mesh& mesh, const OptimizerSettings& settings, const StepScalars& step,
               const ParamGroups& groups, bool is_reproducible);

}  // namespace megalith
