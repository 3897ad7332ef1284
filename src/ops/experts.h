// Several MLPs of one shape, each on its own run of rows. One without rows multiplies nothing, and
// its gradient is zero.
#pragma once

#include <span>
#include <vector>

#include "ops/mlp.h"

namespace megalith {

/// Which rows are each expert's, in one or both of two forms.
struct ExpertRows {
  /// As in kernels/grouped_gemm.h. Without them the host starts a GEMM for each expert, as FP8
  /// needs.
  Tensor offsets;
  std::vector<Extent> runs;  ///< Empty if the host would have had to wait for them.
};

/// The result, and x's gradient, are this rank's terms of a sum along the tensor axis, and are
/// undefined in rows of no expert. It refers to the weights until its backward pass is over.
Value experts(Context& context, const Value& x, std::span<const Mlp> weights,
              const ExpertRows& rows);

}  // namespace megalith
