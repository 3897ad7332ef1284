// The flags for logs, metrics, profiles, TensorBoard and Weights & Biases.
#pragma once

#include "config/options/options.h"
#include "monitor/monitor_settings.h"

namespace megalith {

void add_monitor_flags(Options& options, MonitorSettings& flags);

/// Fills in the defaults that come from the environment and the --save folder, which may be empty.
MonitorSettings to_monitor_settings(const Options& options, MonitorSettings flags,
                                    const Path& save_folder);

}  // namespace megalith
