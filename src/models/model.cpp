#include "models/model.h"

#include <algorithm>
#include <span>

namespace megalith {
namespace {

Values run(Context& context, const Batch& batch, std::span<const Layer> layers, Values values) {
  for (const Layer& layer : layers) values = layer.forward(context, batch, values);
  return values;
}

/// How many of the layers ahead are recomputed together, after `groups` earlier groups.
int64_t group_size(std::span<const Layer> ahead, int64_t groups, const Recomputation& settings) {
  if (settings.granularity != Recomputation::Granularity::kFull) return 0;
  const int64_t blocks = std::ranges::find(ahead, false, &Layer::is_block) - ahead.begin();
  if (settings.method == Recomputation::Method::kUniform) return std::min(blocks, settings.layers);
  return blocks > 0 && groups < settings.layers ? 1 : 0;
}

}  // namespace

Values Model::forward(Context& context, const Batch& batch,
                      const Recomputation& recomputation) const {
  context.recomputes_attention =
      recomputation.granularity == Recomputation::Granularity::kSelective;
  Values values;
  int64_t groups = 0;
  for (std::span<const Layer> ahead = layers; !ahead.empty();) {
    const int64_t size = group_size(ahead, groups, recomputation);
    const std::span<const Layer> group = ahead.first(std::max<int64_t>(size, 1));
    const auto region = [&context, &batch, group](const Values& inputs) {
      return run(context, batch, group, inputs);
    };
    values = size > 0 ? context.tape.recompute(context.device, values, region) : region(values);
    groups += size > 0 ? 1 : 0;
    ahead = ahead.subspan(group.size());
  }
  return values;
}

}  // namespace megalith
