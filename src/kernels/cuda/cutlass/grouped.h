// CUTLASS's grouped GEMMs, for the 16-bit types. tests/cuda_emulation has a stand-in for this file.
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/gpu/gemm_table.h"

namespace megalith {

/// Queues the GEMMs, or returns false if this build has no kernels for the thread's GPU. Every row
/// of every matrix must start and end on 16 bytes. The workspace starts on 128 bytes.
bool try_cutlass(const GemmTable& table, void* workspace, int64_t workspace_bytes,
                 cudaStream_t stream);

struct CutlassLaunch {
  GemmTable table;
  void* workspace = nullptr;
  int64_t workspace_bytes = 0;
  cudaStream_t stream = nullptr;
  int device = 0;
  int multiprocessors = 0;
};

/// Each is compiled only for its own architecture, if the build targets it. They return null, or
/// CUTLASS's error message.
const char* launch_on_hopper(const CutlassLaunch& launch);
const char* launch_on_ampere(const CutlassLaunch& launch);

}  // namespace megalith
