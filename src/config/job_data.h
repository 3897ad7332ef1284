// What a job reads, from its flags and from the model and tokenizer that it starts with.
#pragma once

#include "config/flags/train.h"

namespace megalith {

/// The result is that of one data-parallel rank.
DataSettings to_data_settings(const Options& options, const TrainFlags& flags,
                              const Origin& origin);

/// The `megatron` order depends on the global batch, which by default depends on the ranks.
void set_data_ranks(const TrainFlags& flags, int64_t data_ranks, DataSettings& data);

}  // namespace megalith
