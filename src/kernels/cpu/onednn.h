// GEMMs through oneDNN, where it is faster than our own tiles: in bf16, on processors with bf16
// instructions (AVX-512 BF16 and AMX).
#pragma once

#include <optional>

#include "kernels/gemm.h"

namespace megalith {

/// Returns false, with nothing done, for any other GEMM or processor.
bool multiply_in_onednn(CpuDevice& device, const Gemm& call);

/// The bytes of workspace that multiply_in_onednn() would take, if it would multiply.
std::optional<int64_t> onednn_workspace(const CpuDevice& device, const Gemm& call);

}  // namespace megalith
