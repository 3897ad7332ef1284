#include "train/load_start.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/error.h"
#include "checkpoint/shared_load.h"

namespace megalith {
namespace {

enum class TensorKind { kWeights, kOptimizerState };

/// A state tensor has the name of its parameter, and one more component.
std::string parameter_of(const PlacedTensor& state) {
  return state.name.substr(0, state.name.rfind('.'));
}

/// A tensor that was frozen from its first update on has no state yet, and starts from zeros. A
/// running average that the checkpoint lacks starts from the weights.
std::vector<PlacedTensor> optimizer_state_to_load(const Start& start, const Trainer& trainer) {
  std::vector<PlacedTensor> state = trainer.optimizer().list_state(Holding::kHeld);
  std::erase_if(state, [&](const PlacedTensor& box) {
    const bool may_be_new =
        box.name.ends_with(kEmaSuffix) || start.progress.missed_updates.contains(parameter_of(box));
    return may_be_new && !start.optimizer_state->has(box.name);
  });
  return state;
}

/// The largest group whose ranks all hold what this one holds of the shard.
Group& holders_of(Mesh& mesh, const Shard& shard) {
  Group& copies = shard_copies_of(mesh, *shard.unit);
  Group& shards = shard_group_of(mesh, *shard.unit);
  return shard.is_whole && shards.size() > copies.size() ? shards : copies;
}

/// Experts are loaded separately, since another group of ranks holds their copies.
void load_held(Mesh& mesh, Device& device, const Weights& weights, const TensorSource& source,
               const std::vector<PlacedTensor>& tensors, TensorKind kind) {
  std::map<std::string, const Shard*> shards;
  for (const Shard& shard : weights.shards()) {
    for (const Parameter& parameter : shard.unit->parameters())
      shards[parameter.spec().name] = &shard;
  }
  for (const bool of_experts : {false, true}) {
    std::vector<PlacedTensor> chosen;
    Group* holders = nullptr;
    for (const PlacedTensor& tensor : tensors) {
      const Shard& shard =
          *shards.at(kind == TensorKind::kWeights ? tensor.name : parameter_of(tensor));
      if (shard.unit->holds_experts != of_experts) continue;
      chosen.push_back(tensor);
      holders = &holders_of(mesh, shard);
    }
    mesh.world.together([&] {
      if (holders != nullptr) load_copies(device, *holders, weights.memory(), source, chosen);
    });
  }
}

/// Initialises the adapters that the source lacks, and returns the weights that are left to load.
std::vector<PlacedTensor> start_new_adapters(const TensorSource& source, uint64_t seed,
                                             Weights& weights) {
  const auto is_new = [&](const std::string& name) {
    return nn::is_lora_parameter(name) && !source.has(name);
  };
  for (const Shard& shard : weights.shards()) {
    const auto is_new_here = [&](const Parameter& each) { return is_new(each.spec().name); };
    if (std::ranges::none_of(shard.unit->parameters(), is_new_here)) continue;
    weights.change(*shard.unit,
                   [&](Device& device, const Shard& part) { part.initialise(device, seed); });
  }
  std::vector<PlacedTensor> held = weights.list(Holding::kHeld);
  std::erase_if(held, [&](const PlacedTensor& box) { return is_new(box.name); });
  return held;
}

void load_teacher(Mesh& mesh, const Start& start, Trainer& trainer) {
  Weights& weights = trainer.engine().teacher()->weights();
  load_held(mesh, trainer.device(), weights, *start.teacher_weights, weights.list(Holding::kHeld),
            TensorKind::kWeights);
  weights.round();
  fmt::print("  loaded the teacher from {}\n", start.teacher_folder.string());
}

}  // namespace

void load_start(Mesh& mesh, const Start& start, uint64_t seed, Trainer& trainer) {
  if (start.teacher_weights) load_teacher(mesh, start, trainer);
  Device& device = trainer.device();
  Weights& weights = trainer.weights();
  const WeightAverage& average = trainer.optimizer().average();
  if (!start.weights) {
    if (!trainer.model().adapted_weights.empty())
      note("warning: --lora-rank freezes random weights; --init-from gives it a trained model");
    weights.initialise(seed);
    return average.restart();
  }
  load_held(mesh, device, weights, *start.weights,
            start_new_adapters(*start.weights, seed, weights), TensorKind::kWeights);
  weights.round();
  average.restart();
  if (!start.optimizer_state && start.progress.iteration == 0)
    return fmt::print("  loaded weights from {}\n", start.folder.string());
  if (start.optimizer_state) {
    load_held(mesh, device, weights, *start.optimizer_state,
              optimizer_state_to_load(start, trainer), TensorKind::kOptimizerState);
  }
  fmt::print("  successfully loaded checkpoint from {} at iteration {}\n", start.folder.string(),
             start.progress.iteration);
}

}  // namespace megalith
