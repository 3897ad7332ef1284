// GEMMs through oneMKL, which needs no plan for a new shape.
#pragma once

#include <string>

#include "device/xpu/xpu_device.h"
#include "device/xpu/xpu_gemm.h"

namespace megalith {

/// "oneMKL 2025.3"
std::string onemkl_version();

/// Asks for the same bits from the same operands. Call it before the first GEMM.
void make_onemkl_reproducible();

/// The result is bf16 or fp32.
void multiply_in_onemkl(XpuDevice& device, const XpuGemm& gemm);

}  // namespace megalith
