// What the kernels ask of the vendor's libraries. Each function queues nothing if it declines.
#pragma once

#include <string>

#include "kernels/attention.h"
#include "kernels/gemm.h"
#include "kernels/gpu/gemm_table.h"

namespace megalith::gpu {

/// The scales of an Fp8Gemm; null for any other GEMM.
struct GemmScales {
  Tensor a;
  Tensor b;
};

/// It may decline only a GEMM with a bias or an fp16 result. The workspace has kGemmWorkspaceBytes.
bool try_library_gemm(GpuDevice& device, const Gemm& call, const GemmScales& scales,
                      void* workspace);

/// For the 16-bit types, and rows that start and end on 16 bytes. The workspace has
/// kCutlassWorkspaceBytes.
bool try_library_gemms(GpuDevice& device, const GemmTable& table, void* workspace);

/// Returns why it declines, or an empty string. Without gradients, `pass` is the forward pass.
std::string try_library_attention(GpuDevice& device, const AttentionBackward& pass);

}  // namespace megalith::gpu
