#include "checkpoint/lineage.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <random>

#include "base/hash.h"
#include "base/json_values.h"
#include "checkpoint/manifest.h"

namespace megalith {
namespace {

Json id_to_json(const CheckpointId& id) {
  return {{"segment", id.segment}, {"iteration", id.iteration}};
}

CheckpointId id_from(const Json& json) {
  return {json.at("segment"), whole_number(json.at("iteration"))};
}

}  // namespace

void Lineage::follow(const Lineage& parent) {
  ancestors = parent.ancestors;
  if (!ancestors.empty() && ancestors.back().segment == parent.id.segment) ancestors.pop_back();
  ancestors.push_back(parent.id);
}

bool Lineage::descends_from(const Lineage& other) const {
  const auto follows = [&](const CheckpointId& last) {
    return last.segment == other.id.segment && last.iteration >= other.id.iteration;
  };
  return run == other.run && (follows(id) || std::ranges::any_of(ancestors, follows));
}

std::string new_lineage_id() {
  std::random_device entropy;
  return to_hex(std::uniform_int_distribution<uint64_t>()(entropy));
}

Json to_json(const Lineage& lineage) {
  Json json = id_to_json(lineage.id);
  json["run"] = lineage.run;
  json["ancestors"] = Json::array();
  for (const CheckpointId& id : lineage.ancestors) json["ancestors"].push_back(id_to_json(id));
  return json;
}

Lineage lineage_from(const Json& json) {
  Lineage lineage;
  json.at("run").get_to(lineage.run);
  lineage.id = id_from(json);
  for (const Json& ancestor : json.at("ancestors")) lineage.ancestors.push_back(id_from(ancestor));
  return lineage;
}

Lineage lineage_in_manifest(const Json& manifest) {
  if (manifest.contains("lineage")) return lineage_from(manifest.at("lineage"));
  const Json::json_pointer seed("/training/progress/training_data/seed");
  Hasher hasher;
  if (manifest.contains(seed)) hasher.add(to_json_line(manifest.at(seed)));
  for (const auto& [name, tensor] : manifest.value(kWeightsGroup, Json::object_t()))
    hasher.add(name + to_json_line(tensor.at("shape")));
  Json architecture = manifest.value("model", Json::object());
  // A run may change these as it goes. The experts' sizes are among the shapes.
  for (const char* key : {"hidden_dropout", "attention_dropout", "experts", "vocabulary_multiple"})
    architecture.erase(key);
  hasher.add(to_json_line(architecture));
  const std::string run = to_hex(hasher.value());
  return {run, {run, whole_number(manifest.at("iteration"))}};
}

}  // namespace megalith
