#include "train/frozen_tensors.h"

#include <algorithm>
#include <array>

namespace megalith {
namespace {

std::tuple<std::string, int64_t, int64_t> corner_of(const PlacedTensor& box) {
  const Box& global = box.placement.pieces.front().global;
  return {box.name, global.row, global.column};
}

bool survives_rounding(const Tensor& values, DType type) {
  constexpr int64_t kBlock = 1024;
  std::array<float, kBlock> rounded{};
  std::array<float, kBlock> widened{};
  for (int64_t first = 0; first < values.size(); first += kBlock) {
    const float* block = values.data<float>() + first;
    const int64_t count = std::min(kBlock, values.size() - first);
    narrow(block, rounded.data(), type, count);
    widen(rounded.data(), type, widened.data(), count);
    if (!std::equal(block, block + count, widened.begin())) return false;
  }
  return true;
}

}  // namespace

void FrozenTensors::load(const Job& job, const Weights& weights) {
  const Start& start = job.start;
  if (!start.weights) return;
  std::vector<PlacedTensor> boxes;
  for (const Shard& shard : weights.shards()) {
    if (shard.unit->role == ParameterRole::kFrozen)
      shard.list(shard.master, "", Holding::kOwned, boxes);
  }
  for (const PlacedTensor& box : boxes) {
    // A new adapter is not among the weights that the job starts with.
    if (box.local.type() == DType::kF32 || !start.weights->has(box.name)) continue;
    PlacedTensor exact = read(*start.weights, box.name, box.placement);
    if (survives_rounding(exact.local, box.local.type())) continue;
    replaced_.insert(corner_of(box));
    weights_.push_back(std::move(exact));
  }
  if (!start.optimizer_state || !job.loop.saves_optimizer) return;
  const OptimizerKind kind = job.recipe.optimizer.kind;
  for (const PlacedTensor& box : boxes) {
    for (const std::string_view suffix :
         state_names(kind == OptimizerKind::kMuon ? OptimizerKind::kAdam : kind)) {
      if (const std::string name = box.name + std::string(suffix); start.optimizer_state->has(name))
        optimizer_state_.push_back(read(*start.optimizer_state, name, box.placement));
    }
  }
}

PlacedTensor FrozenTensors::read(const TensorSource& source, const std::string& name,
                                 const Placement& box) {
  PlacedTensor tensor{name, box, host_.empty(DType::kF32, box.local)};
  load_tensors(host_, source, {&tensor, 1});
  return tensor;
}

std::vector<PlacedTensor> FrozenTensors::other_weights(const Weights& weights) const {
  std::vector<PlacedTensor> boxes = weights.list(Holding::kOwned);
  std::erase_if(boxes, [&](const PlacedTensor& box) { return replaced_.contains(corner_of(box)); });
  return boxes;
}

}  // namespace megalith
