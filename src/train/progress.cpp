#include "train/progress.h"

#include <nlohmann/json.hpp>

namespace megalith {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LossScale, value, clean_steps, overflows)

void Progress::start(const LossScaling& scaling) {
  if (!scaling.is_dynamic) {
    loss_scale.reset();
  } else if (!loss_scale) {
    loss_scale = {.value = scaling.initial};
  }
}

Update Progress::next_update(const Recipe& recipe, const LossScaling& scaling) const {
  return {applied_updates + 1, recipe.schedule.rate(applied_samples),
          loss_scale ? loss_scale->value : scaling.initial};
}

void Progress::advance(const GlobalBatch& batch, const LossScaling& scaling, bool overflowed) {
  ++iteration;
  consumed_tokens += batch.tokens;
  training_data = batch.position;
  if (!overflowed) {
    ++applied_updates;
    applied_samples += batch.samples;
    skips = 0;
  } else if (!loss_scale || !loss_scale->can_fall(scaling)) {
    ++skips;
  }
  if (loss_scale) loss_scale->update(scaling, overflowed);
}

Json to_json(const Progress& progress) {
  Json json{{"iteration", progress.iteration},
            {"consumed_tokens", progress.consumed_tokens},
            {"applied_updates", progress.applied_updates},
            {"applied_samples", progress.applied_samples},
            {"skips", progress.skips},
            {"training_data", to_json(progress.training_data)},
            {"validation_data", to_json(progress.validation_data)}};
  if (progress.loss_scale) json["loss_scale"] = *progress.loss_scale;
  return json;
}

Progress progress_from(const Json& json, std::string_view source) {
  Progress progress{.iteration = json.at("iteration"),
                    .consumed_tokens = json.at("consumed_tokens"),
                    .applied_updates = json.at("applied_updates"),
                    .applied_samples = json.at("applied_samples"),
                    .skips = json.at("skips"),
                    .training_data = data_position_from_json(json.at("training_data"), source),
                    .validation_data = data_position_from_json(json.at("validation_data"), source)};
  if (json.contains("loss_scale")) progress.loss_scale = json["loss_scale"].get<LossScale>();
  return progress;
}

}  // namespace megalith
