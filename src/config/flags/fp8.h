// --fp8, and the checks that the model and the device allow it.
#pragma once

#include "config/options/options.h"
#include "device/device.h"
#include "engine/engine.h"

namespace megalith {

/// Adds --fp8 and Megatron's related flags to the current section.
void add_fp8_flags(Options& options, bool& fp8);

/// What must divide the width of an MLP at this tensor-parallel size.
int64_t fp8_mlp_multiple(int64_t tensor_ranks);

/// Refuses a job in FP8 whose type or widths do not allow it.
void check_fp8(const EngineSettings& settings);

/// Refuses a GPU without FP8. On the CPU, it notes that FP8 is only emulated.
void check_fp8_on(const Device& device);

/// For `plan`, which has no device: refuses a kind of device that never has FP8.
void check_fp8_for(DeviceKind kind);

}  // namespace megalith
