// Which layers a pipeline stage runs. Blocks are split as evenly as possible, and none is dropped;
// the embedding goes with the first chunk, and the head and all that follows it with the last.
#pragma once

#include <span>
#include <vector>

#include "nn/model.h"
#include "pipeline/layout.h"
#include "zero/weights.h"

namespace megalith {

/// Layers that run as one: a single layer, or blocks that are recomputed together.
struct LayerGroup {
  std::span<const Layer> layers;
  bool is_recomputed = false;
  std::vector<Unit*> units;
  std::vector<Unit*> finished_units;  ///< Those that no earlier layer of the stage uses.
};

struct Chunk {
  std::vector<LayerGroup> groups;
  std::span<const LayerInput> inputs;   ///< None at the start of the model.
  std::span<const LayerInput> outputs;  ///< None at its end.
};

/// It refers to the model.
struct StagePart {
  std::vector<Chunk> chunks;
  std::vector<HeldUnit> units;
};

StagePart part_of_stage(const Model& model, const Layout& layout, int64_t stage);

}  // namespace megalith
