// Turns the flags of `train`, and the model and tokenizer that it starts from, into a Job.
#pragma once

#include "config/flags/train.h"
#include "train/job.h"

namespace megalith {

Job to_job(World& world, const Options& options, const TrainFlags& flags, const Origin& origin);

/// Assumes one data-parallel rank; see set_data_ranks().
DataSettings to_data_settings(const Options& options, const TrainFlags& flags,
                              const Origin& origin);

/// The `megatron` order depends on the global batch, which by default depends on the ranks.
void set_data_ranks(const TrainFlags& flags, int64_t data_ranks, DataSettings& data);

}  // namespace megalith
