// The count behind the log line's TFLOPs.
#pragma once

#include "pipeline/engine.h"

namespace megalith {

/// Megatron-DeepSpeed's formula, kept so that logs can be compared. It is not the true work: it
/// counts masked attention and recomputation, and rounds the key/value projections down.
double megatron_flops_per_token(const EngineSettings& settings);

}  // namespace megalith
