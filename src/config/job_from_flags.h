// The job that the command line of `train` describes.
#pragma once

#include "config/train_flags.h"
#include "train/job.h"

namespace megalith {

/// Zero, unless the run is resumed.
Progress starting_progress(const Origin& origin);

Job to_job(World& world, const Options& options, const TrainFlags& flags, const Origin& origin);

}  // namespace megalith
