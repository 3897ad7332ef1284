// Gives a trainer the weights and the optimizer state that its run starts from.
#pragma once

#include "train/job.h"

namespace megalith {

/// Loads what `start` has, and initialises the other weights from `seed`. All ranks call it
/// together.
void load_start(Mesh& mesh, const Start& start, uint64_t seed, Trainer& trainer);

}  // namespace megalith
