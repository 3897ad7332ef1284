// How each parameter is updated, from --param-group, --decoupled-lr, LoRA and muP.
#pragma once

#include <string>
#include <vector>

#include "config/options/options.h"
#include "train/job.h"

namespace megalith {

void add_param_group_flag(Options& options, std::vector<std::string>& groups);

/// Also records in the job's progress which tensors are frozen. The recipe must already be set.
void set_update_rules(const std::vector<std::string>& texts, Job& job);

}  // namespace megalith
