// What each flag finally is in a job, and where that came from: the option table's values, under
// those that were derived from other flags or taken from a loaded model.
#pragma once

#include <string>
#include <vector>

#include "config/flags/train.h"
#include "train/job.h"

namespace megalith {

std::vector<Setting> effective_settings(const Options& options, const Origin& origin,
                                        const Job& job);

/// The device is chosen last, once the job is known to be good.
void add_chosen_device(std::vector<Setting>& settings, const DeviceSettings& chosen);

/// Between Megatron's two rules, one line for each setting that is set.
std::string settings_text(const std::vector<Setting>& settings);

}  // namespace megalith
