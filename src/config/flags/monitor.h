// The flags for logs, metrics, profiles, TensorBoard and Weights & Biases.
#pragma once

#include "config/options/options.h"
#include "monitor/monitor_settings.h"

namespace megalith {

void add_monitor_flags(Options& options, MonitorSettings& flags);

/// Fills in what follows from the environment and the --save folder, which may be empty.
MonitorSettings to_monitor_settings(const Options& options, MonitorSettings flags,
                                    const Path& save_folder);

/// For the rank that writes them, before the run starts. With --overwrite, a file of another kind
/// where a log is to grow is emptied. TensorBoard needs no claim: each job has a file of its own.
void claim_run_outputs(MonitorSettings& settings);

}  // namespace megalith
