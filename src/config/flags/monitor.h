// The flags for logs, metrics, profiles, TensorBoard and Weights & Biases.
#pragma once

#include "config/options/options.h"
#include "monitor/monitor_settings.h"

namespace megalith {

void add_monitor_flags(Options& options, MonitorSettings& flags);

/// Fills in the defaults that come from the environment and the --save folder, which may be empty.
MonitorSettings to_monitor_settings(const Options& options, MonitorSettings flags,
                                    const Path& save_folder);

/// Applies base/output.h's overwrite rule to the run's logs and profiles. The rank that writes them
/// calls it before the run starts. With --overwrite, an unrelated file at a log's path is
/// truncated. TensorBoard is exempt, since each job writes a new event file.
void claim_run_outputs(MonitorSettings& settings);

}  // namespace megalith
