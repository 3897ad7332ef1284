// Weights & Biases, through its own Python client: wandb_bridge.py runs as a side process.
#pragma once

#include "monitor/monitor_settings.h"
#include "monitor/run_start.h"
#include "monitor/sink.h"

namespace megalith {

/// Fails if there is no python3 on the PATH.
std::unique_ptr<Sink> make_wandb_sink(const WandbSettings& settings, const RunStart& start);

}  // namespace megalith
