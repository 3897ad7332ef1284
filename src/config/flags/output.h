// --overwrite, and the rule of base/output.h applied to the files in which a run reports.
#pragma once

#include "config/options/options.h"
#include "monitor/monitor_settings.h"

namespace megalith {

void add_overwrite_flag(Options& options, bool& overwrites);

/// For the rank that writes them, before the run starts. With --overwrite, a file of another kind
/// where a log is to grow is emptied. TensorBoard needs no claim: each job has a file of its own.
void claim_run_outputs(MonitorSettings& settings);

}  // namespace megalith
