// Our own kernel for a table of GEMMs, which takes any type, size and alignment. It does not use
// the tensor cores, so it is only for what CUTLASS does not take.
#pragma once

#include "device/cuda/cuda_device.h"
#include "kernels/cuda/gemm_table.h"

namespace megalith {

/// `all_results` is the shape of all the c, one below the other, or has more rows than that.
void launch_plain_gemms(CudaDevice& device, const GemmTable& table, Shape all_results);

}  // namespace megalith
