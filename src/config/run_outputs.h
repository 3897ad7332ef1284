// Keeps a run's logs and profiles from overwriting other files.
#pragma once

#include "monitor/monitor_settings.h"

namespace megalith {

/// Applies base/output.h's overwrite rule to the run's logs and profiles. The rank that writes them
/// calls it before the run starts. With --overwrite, an unrelated file at a log's path is
/// truncated. TensorBoard is exempt, since each job writes a new event file.
void claim_run_outputs(MonitorSettings& settings);

}  // namespace megalith
