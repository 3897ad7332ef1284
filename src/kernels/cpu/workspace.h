// The workspace that the CPU's kernels ask for on this processor. That of the kernels which are
// missing here is smaller than a matrix product's, or a small part of their own operands.
#pragma once

#include "kernels/attention.h"
#include "kernels/gemm.h"

namespace megalith {

int64_t workspace_bytes(const CpuDevice& device, const Gemm& call);
int64_t workspace_bytes(const CpuDevice& device, const Attention& call);
int64_t workspace_bytes(const CpuDevice& device, const AttentionBackward& call);

}  // namespace megalith
