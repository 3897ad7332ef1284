// --fp8, and Megatron's flags around it.
#pragma once

#include "config/options/options.h"
#include "engine/engine.h"

namespace megalith {

/// Adds them to the current section.
void add_fp8_flags(Options& options, bool& fp8);

/// What must divide the width of an MLP that so many tensor ranks share.
int64_t fp8_mlp_multiple(int64_t tensor_ranks);

/// Refuses a job in FP8 whose type or widths do not allow it.
void check_fp8(const EngineSettings& settings);

/// Refuses a card without FP8, and says of the CPU that it only imitates one.
void check_fp8_on(const Device& device);

}  // namespace megalith
