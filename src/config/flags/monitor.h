// The flags that say what a run reports, and where.
#pragma once

#include "config/options/options.h"
#include "monitor/monitor_settings.h"

namespace megalith {

void add_monitor_flags(Options& options, MonitorSettings& flags);

/// Fills in what follows from the environment and the --save folder, which may be empty.
MonitorSettings to_monitor_settings(const Options& options, MonitorSettings flags,
                                    const Path& save_folder);

}  // namespace megalith
