// The sinks that write to a folder. A job that starts before the end of the earlier ones first sets
// aside what they wrote beyond its start, so that every reader finds one value for each step.
// TensorBoard's own restart event cannot do that: it would also drop the points that stay valid in
// the charts whose steps count samples or tokens.
#pragma once

#include "monitor/run_start.h"
#include "monitor/sink.h"

namespace megalith {

/// A new event file, whose name ends with `suffix`. It leaves files with other endings alone.
std::unique_ptr<Sink> make_tensorboard_sink(Path folder, std::string suffix, RunStart start);

/// As DeepSpeed's CSV monitor: a file for each tag, with the consumed samples as its steps.
std::unique_ptr<Sink> make_csv_sink(Path folder, const RunStart& start);

}  // namespace megalith
