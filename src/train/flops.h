// The counts behind the log line's two FLOP rates.
#pragma once

#include <span>

#include "engine/engine.h"
#include "monitor/monitor_settings.h"
#include "monitor/records.h"

namespace megalith {

/// Megatron-DeepSpeed's formulas, kept so that logs can be compared. None is the true work: all
/// count masked attention and padding, and take every model for a GPT.
double upstream_flops_per_token(FlopsFormula formula, const EngineSettings& settings);

/// What the model needs, whatever the layout: no recomputation, no padding, no masked scores, the
/// head only where there is a target, and each token in the experts that it chooses.
ForwardFlops forward_flops(const ModelSettings& model, std::span<const HostBatch> micro_batches);

}  // namespace megalith
