// How long a pipeline's stages wait for each other, found by playing their real schedules. All
// chunks are taken to be alike, messages to take no time, and the forward pass, the input's
// gradient and the weights' gradients to take equally long.
#pragma once

#include "pipeline/layout.h"

namespace megalith {

/// In one update, in units of the time that a stage spends on one micro-batch.
double idle_micro_batches(const Layout& layout, int64_t micro_batches);

}  // namespace megalith
