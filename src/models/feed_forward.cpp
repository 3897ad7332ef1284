#include "models/feed_forward.h"

#include "base/error.h"

namespace megalith {

FeedForward make_feed_forward(const Builder& add, Model& /*model*/, const ModelSettings& settings,
                              int64_t block, const LinearStyle& style) {
  if (settings.experts.count_in(block) > 1) refuse("--num-experts: this is not built");
  const Mlp weights = add.mlp(settings.hidden, settings.mlp_width, settings.activation, style);
  return {[weights](Context& context, const Batch&, const Value& x, const Residual& residual) {
            return mlp(context, x, weights, residual);
          },
          {add.unit()}};
}

}  // namespace megalith
