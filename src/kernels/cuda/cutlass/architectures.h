// Each of these is compiled for its own architecture alone, if the build wants that one.
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/cuda/gemm_table.h"

namespace megalith {

struct CutlassLaunch {
  GemmTable table;
  void* workspace = nullptr;
  int64_t workspace_bytes = 0;
  cudaStream_t stream = nullptr;
  int device = 0;
  int multiprocessors = 0;
};

/// They return null, or CUTLASS's words for a failure.
const char* launch_on_hopper(const CutlassLaunch& launch);
const char* launch_on_ampere(const CutlassLaunch& launch);

}  // namespace megalith
