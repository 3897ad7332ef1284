// The job that the command line of `train` describes.
#pragma once

#include "config/flags/train.h"
#include "train/job.h"

namespace megalith {

Job to_job(World& world, const Options& options, const TrainFlags& flags, const Origin& origin);

}  // namespace megalith
