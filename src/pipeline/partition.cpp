#include "pipeline/partition.h"

#include <algorithm>

namespace megalith {
namespace {

/// The blocks between the embedding and the head. Multi-token prediction has more after the head.
Extent main_blocks(const Model& model) {
  const auto first = std::ranges::find(model.layers, true, &Layer::is_block);
  const auto end = std::ranges::find(first, model.layers.end(), false, &Layer::is_block);
  return {first - model.layers.begin(), end - first};
}

/// The layers of one of the model's chunks.
std::span<const Layer> layers_of(const Model& model, Share chunk) {
  const std::span<const Layer> all = model.layers;
  const auto [before_blocks, count] = main_blocks(model);
  const Extent blocks = chunk.of(count);
  const int64_t first = chunk.index == 0 ? 0 : before_blocks + blocks.first;
  const int64_t end =
      chunk.index + 1 == chunk.parts ? std::ssize(all) : before_blocks + blocks.end();
  return all.subspan(first, end - first);
}

/// How many of the layers ahead are recomputed together, after `groups` earlier groups.
int64_t recomputed_ahead(std::span<const Layer> ahead, int64_t groups,
                         const Recomputation& settings) {
  if (settings.granularity != Recomputation::Granularity::kFull) return 0;
  const int64_t blocks = std::ranges::find(ahead, false, &Layer::is_block) - ahead.begin();
  if (settings.method == Recomputation::Method::kUniform) return std::min(blocks, settings.layers);
  return blocks > 0 && groups < settings.layers ? 1 : 0;
}

std::vector<LayerGroup> layer_groups_of(std::span<const Layer> ahead,
                                        const Recomputation& settings) {
  std::vector<LayerGroup> groups;
  for (int64_t earlier = 0; !ahead.empty(); ahead = ahead.subspan(groups.back().layers.size())) {
    const int64_t recomputed = recomputed_ahead(ahead, earlier, settings);
    earlier += recomputed > 0 ? 1 : 0;
    LayerGroup& group = groups.emplace_back(
        LayerGroup{ahead.first(std::max<int64_t>(recomputed, 1)), recomputed > 0});
    for (const Layer& layer : group.layers) {
      group.units.insert(group.units.end(), layer.units.begin(), layer.units.end());
    }
  }
  return groups;
}

/// Only the two ends of a model share units.
std::optional<int> tied_stage(const Model& model, const Unit* unit, int64_t stage, int64_t stages) {
  const auto is_in = [&](const Layer& layer) { return std::ranges::count(layer.units, unit) > 0; };
  if (stages == 1 || !is_in(model.layers.front())) return std::nullopt;
  if (std::none_of(model.layers.begin() + main_blocks(model).end(), model.layers.end(), is_in))
    return std::nullopt;
  return stages - 1 - stage;
}

}  // namespace

StagePart part_of_stage(const Model& model, const Layout& layout, int64_t stage) {
  const int64_t stages = layout.mesh.pipeline;
  const int64_t chunks = stages * layout.chunks;
  StagePart part;
  for (int64_t index = stage; index < chunks; index += stages) {
    const std::span<const Layer> layers = layers_of(model, {index, chunks});
    Chunk& chunk = part.chunks.emplace_back(
        Chunk{layer_groups_of(layers, layout.recomputation), layers.front().inputs});
    if (index + 1 < chunks) chunk.outputs = std::next(&layers.back())->inputs;
    for (LayerGroup& group : chunk.groups) {
      for (Unit* unit : group.units) {
        if (std::ranges::count(part.units, unit, &HeldUnit::unit) > 0) continue;
        part.units.push_back({unit, tied_stage(model, unit, stage, stages)});
        group.finished_units.push_back(unit);
      }
    }
  }
  return part;
}

}  // namespace megalith
