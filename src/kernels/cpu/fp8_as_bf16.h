// How the CPU multiplies FP8: as the same numbers in bf16.
#pragma once

#include "device/cpu/cpu_device.h"

namespace megalith {

/// A new tensor of scale * codes.
Tensor fp8_as_bf16(CpuDevice& device, const Tensor& codes, const Tensor& scale);

}  // namespace megalith
