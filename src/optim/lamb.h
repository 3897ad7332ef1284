// LAMB with a trust ratio for each whole parameter, however it is cut among ranks. An update takes
// two small collectives, over the replicas and along the tensor axis, and two more with experts.
#pragma once

#include "comm/mesh.h"
#include "optim/portion.h"

namespace megalith {

/// All ranks call it together, each with one portion for each of its shards.
void lamb_step(Mesh& mesh, const OptimizerSettings& settings, const StepScalars& step,
               const Portions& portions);

}  // namespace megalith
