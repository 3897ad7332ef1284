// Several MLPs of one shape, each on its own run of rows. One without rows costs nothing, and gets
// no gradient.
#pragma once

#include <span>
#include <vector>

#include "ops/mlp.h"

namespace megalith {

/// The runs cover `x`. The result, and x's gradient, are this rank's terms of a sum along the
/// tensor axis. It refers to the weights until its backward pass is over.
Value experts(Context& context, const Value& x, std::span<const Mlp> weights,
              const std::vector<Extent>& runs);

}  // namespace megalith
