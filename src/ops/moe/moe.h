// A mixture of experts in place of an MLP.
//
// Under tensor parallelism each expert is split like a plain MLP. All that follows the experts is
// linear in their results, so each rank carries its partial result to the end, where one collective
// sums them.
#pragma once

#include <optional>
#include <vector>

#include "ops/core/mlp.h"
#include "ops/moe/router.h"

namespace megalith {

/// DeepSpeed's residual form: the softmax of two logits weighs the experts against a plain MLP.
struct ResidualMoe {
  LinearWeights logits;  ///< Like a router's.
  MlpWeights plain;
};

/// An MLP that every token passes, beside the experts that it chooses.
struct SharedExpert {
  MlpWeights mlp;
  LinearWeights gate;  ///< Optional: one logit, like a router's, whose sigmoid weighs the result.
};

struct MoeWeights {
  RouterWeights router;
  std::vector<MlpWeights> experts;  ///< This rank's share over the expert-parallel ranks.
  std::optional<SharedExpert> shared;
  std::optional<ResidualMoe> residual;
  bool has_equal_batches = false;  ///< Whether all ranks' training micro-batches are equally long.
};

/// It refers to the weights until its backward pass is over.
Value moe(Context& context, const Batch& batch, const Value& x, const MoeWeights& weights,
          const Residual& residual = {});

}  // namespace megalith
