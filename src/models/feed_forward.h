// The second half of a block in any family: a plain MLP, or a mixture of experts.
//
// Its parameters, under the block's prefix:
//   mlp.{up,down}.{weight,bias}               plain, or beside the experts in the residual form
//   router.weight                             [experts, hidden]
//   experts.<e>.mlp.{up,down}.{weight,bias}
//   mixer.{weight,bias}                       the residual form's two logits, the experts' first
#pragma once

#include <functional>
#include <vector>

#include "models/builder.h"
#include "models/model.h"
#include "models/model_settings.h"

namespace megalith {

struct FeedForward {
  std::function<Value(Context&, const Batch&, const Value&, const Residual&)> forward;
  std::vector<Unit*> units;  ///< The block's own, and then that of its experts if it has any.

  bool is_mixture() const { return units.size() > 1; }

  Value operator()(Context& context, const Batch& batch, const Value& x,
                   const Residual& residual) const {
    return forward(context, batch, x, residual);
  }
};

/// `block` counts through both stacks of a model that has two.
FeedForward make_feed_forward(const Builder& add, Model& model, const ModelSettings& settings,
                              int64_t block, const LinearStyle& style);

}  // namespace megalith
