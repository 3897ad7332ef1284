// Matrix products through oneDNN, where it is faster than our own tiles: in bf16, on processors
// that multiply bf16 directly (AVX-512 BF16 and AMX).
#pragma once

#include <optional>

#include "kernels/gemm.h"

namespace megalith {

/// False, with nothing done, for any other product or processor.
bool multiply_in_onednn(CpuDevice& device, const Gemm& call);

/// The bytes of workspace that multiply_in_onednn() would take, if it would multiply.
std::optional<int64_t> onednn_workspace(const CpuDevice& device, const Gemm& call);

}  // namespace megalith
