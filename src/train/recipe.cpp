#include "train/recipe.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json_word.h"

namespace megalith {
namespace {

/// Calls `field(key, name, value)` for all that is stored. Only what shapes the run has a name.
template <class Field>
void for_fields(Recipe& recipe, const Field& field) {
  auto& [optimizer, schedule] = recipe;
  const auto only_if = [](bool matters, const char* name) { return matters ? name : nullptr; };
  field("optimizer", "--optimizer", Word<OptimizerKind>{optimizer.kind, {"adam", "sgd"}});
  const bool is_adam = optimizer.kind == OptimizerKind::kAdamW;
  field("beta1", only_if(is_adam, "--adam-beta1"), optimizer.beta1);
  field("beta2", only_if(is_adam, "--adam-beta2"), optimizer.beta2);
  field("epsilon", only_if(is_adam, "--adam-eps"), optimizer.epsilon);
  field("momentum", only_if(!is_adam, "--sgd-momentum"), optimizer.momentum);
  field("weight_decay", "--weight-decay", optimizer.weight_decay);
  field("clip", "--clip-grad", optimizer.clip);
  field("decay_style", "--lr-decay-style",
        Word<DecayStyle>{schedule.style, {"constant", "linear", "cosine", "inverse-square-root"}});
  const bool decays = schedule.style != DecayStyle::kConstant;
  field("peak_rate", "--lr", schedule.peak);
  field("floor_rate", only_if(decays, "--min-lr"), schedule.floor);
  field("warmup_samples", "the warm-up in samples (--lr-warmup-iters or --lr-warmup-samples)",
        schedule.warmup_samples);
  field("decay_samples",
        only_if(decays,
                "the decay in samples (--lr-decay-iters or --lr-decay-samples, or else "
                "--train-iters or --train-samples)"),
        schedule.decay_samples);
}

}  // namespace

Json to_json(const Recipe& recipe) {
  Json json;
  Recipe copy = recipe;
  for_fields(copy, [&](const char* key, const char*, const auto& value) { json[key] = value; });
  return json;
}

Recipe resume_recipe(const Recipe& from_flags, const Json& saved, RecipeSource source,
                     std::string_view checkpoint) {
  const Json asked = to_json(from_flags);
  if (asked["optimizer"] != saved.at("optimizer")) {
    refuse(
        "--optimizer is {}, but {} holds the state of {}; add --finetune to take its weights alone",
        asked["optimizer"].dump(), checkpoint, saved["optimizer"].dump());
  }
  Recipe recipe = from_flags;
  for_fields(recipe, [&](const char* key, const char* name, auto&& value) {
    if (name == nullptr || source == RecipeSource::kFlags || asked[key] == saved.at(key)) return;
    if (source == RecipeSource::kBothAlike) {
      refuse(
          "{} is {}, but {} has {}; add --override-opt_param-scheduler to follow the flags, or "
          "--use-checkpoint-opt_param-scheduler to follow the checkpoint",
          name, asked[key].dump(), checkpoint, saved[key].dump());
    }
    note("{} is {}, from the checkpoint", name, saved[key].dump());
    saved[key].get_to(value);
  });
  return recipe;
}

}  // namespace megalith
