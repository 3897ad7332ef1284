// What `train` prints before it starts.
#pragma once

#include <optional>
#include <string>

#include "config/options/options.h"
#include "plan/dry_run.h"
#include "train/job.h"

namespace megalith {

/// A line each for the model, its start, the data, the batches, the layout and the memory. Without
/// a dry run of rank 0, it leaves out the parameters and the memory.
std::string job_summary(const Job& job, const std::optional<DryRun>& rank);

/// The settings that flags or DeepSpeed's JSON gave, and where the others are.
std::string given_settings_text(const Options& options, const Job& job);

}  // namespace megalith
