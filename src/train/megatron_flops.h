// Megatron-DeepSpeed's FLOP formulas, kept so that logs can be compared. None gives the true work:
// all count masked attention and padding, and take every model for a GPT.
#pragma once

#include "engine/engine.h"
#include "monitor/monitor_settings.h"

namespace megalith {

double megatron_flops_per_token(FlopsFormula formula, const EngineSettings& settings);

}  // namespace megalith
