// Several MLPs of one shape, each on its own run of rows. One without rows multiplies nothing, and
// its gradient is zero.
#pragma once

#include <span>
#include <vector>

#include "ops/core/mlp.h"

namespace megalith {

/// Which rows are each expert's, in one or both of two forms.
struct ExpertRows {
  /// As in kernels/grouped_gemm.h. Without them the host launches a GEMM for each expert, as FP8
  /// needs.
  Tensor offsets;
  std::vector<Extent> runs;  ///< Empty if the host would have had to wait for them.
};

/// Whether grouped GEMMs can run them: not in FP8, and only if they are evenly spaced in memory.
bool can_group(const Context& context, std::span<const MlpWeights> weights);

/// The result, and x's gradient, are this rank's parts of a sum over the tensor-parallel ranks, and
/// are undefined in rows of no expert. It refers to the weights until its backward pass is over.
Value experts(Context& context, const Value& x, std::span<const MlpWeights> weights,
              const ExpertRows& rows);

}  // namespace megalith
