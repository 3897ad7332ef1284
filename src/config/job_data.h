// What a job reads, from its flags and from the model and tokenizer that it starts with.
#pragma once

#include "config/train_flags.h"

namespace megalith {

DataSettings to_data_settings(const Options& options, const TrainFlags& flags,
                              const Origin& origin);

}  // namespace megalith
