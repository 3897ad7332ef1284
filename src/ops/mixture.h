// A mixture of experts in place of an MLP.
//
// Along the tensor axis each expert is split like a plain MLP. All that follows the experts is
// linear in their results, so each rank carries its own terms to the end, where one sum joins them.
#pragma once

#include <optional>
#include <vector>

#include "ops/mlp.h"
#include "ops/route.h"

namespace megalith {

/// DeepSpeed's residual form: the softmax of two logits weighs the experts against a plain MLP.
struct Blend {
  Linear logits;  ///< Like a router's.
  Mlp plain;
};

struct Mixture {
  Router router;
  std::vector<Mlp> experts;  ///< This rank's share along the expert axis.
  std::optional<Blend> blend;
  bool has_equal_batches = false;  ///< Whether all ranks' training micro-batches are equally long.
};

/// It refers to the weights until its backward pass is over.
Value mixture(Context& context, const Batch& batch, const Value& x, const Mixture& weights,
              const Residual& residual);

}  // namespace megalith
