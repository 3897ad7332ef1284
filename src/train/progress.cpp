#include "train/progress.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json_values.h"

namespace megalith {
namespace {

void consume(Progress& progress, const GlobalBatch& batch) {
  ++progress.iteration;
  progress.consumed_tokens += batch.tokens;
  progress.training_data = batch.position;
}

Json spike_to_json(const SkippedBatches& spike) {
  return {{"first_iteration", spike.iterations.first},
          {"iteration", spike.iterations.last},
          {"first_sample", spike.first_sample},
          {"samples", spike.samples},
          {"training_data", to_json(spike.data)}};
}

SkippedBatches spike_from(const Json& json, std::string_view source) {
  return {
      .iterations = {whole_number(json.at("first_iteration")), whole_number(json.at("iteration"))},
      .first_sample = whole_number(json.at("first_sample")),
      .samples = whole_number(json.at("samples")),
      .data = data_position_from_json(json.at("training_data"), source)};
}

}  // namespace

void Progress::start(const LossScaling& scaling) {
  if (!scaling.is_dynamic) {
    loss_scale.reset();
  } else if (!loss_scale) {
    loss_scale = {.value = scaling.initial};
  }
}

void Progress::set_frozen(const std::string& tensor, bool is_frozen) {
  if (is_frozen == frozen_since.contains(tensor)) return;
  if (is_frozen) {
    frozen_since[tensor] = applied_updates;
  } else {
    missed_updates[tensor] += applied_updates - frozen_since.extract(tensor).mapped();
  }
  // A rollback must not undo the change.
  spike_detector = {};
  rollback_checkpoints.clear();
}

Update Progress::next_update(const Recipe& recipe, const LossScaling& scaling) const {
  return {.number = applied_updates + 1,
          .learning_rate = recipe.learning_rate(schedule),
          .loss_scale = loss_scale ? loss_scale->value : scaling.initial,
          .weight_decay = recipe.weight_decay.at(schedule),
          .decoupled_lr = recipe.decoupled_lr(schedule)};
}

void Progress::advance(const GlobalBatch& batch, const Recipe& recipe, const LossScaling& scaling,
                       bool overflowed) {
  if (overflowed) {
    consume(*this, batch);
    if (!loss_scale || !loss_scale->can_decrease(scaling)) ++skips;
  } else {
    skip(batch, recipe);
    ++applied_updates;
    skips = 0;
  }
  if (loss_scale) loss_scale->update(scaling, overflowed);
}

void Progress::skip(const GlobalBatch& batch, const Recipe& recipe) {
  ++schedule.iterations;
  schedule.samples += batch.samples;
  schedule.tokens = consumed_tokens;
  if (static_cast<double>(schedule.samples) <= recipe.schedule.warmup_samples) {
    schedule.tokens_in_warmup = schedule.tokens;
  }
  consume(*this, batch);
}

RunPosition position_of(const Progress& progress) {
  return {progress.iteration, progress.training_data.samples, progress.consumed_tokens};
}

Json to_json(const Progress& progress) {
  Json json{{"iteration", progress.iteration},
            {"consumed_tokens", progress.consumed_tokens},
            {"applied_updates", progress.applied_updates},
            {"applied_samples", progress.schedule.samples},
            {"schedule_iterations", progress.schedule.iterations},
            {"schedule_tokens", progress.schedule.tokens},
            {"tokens_in_warmup", progress.schedule.tokens_in_warmup},
            {"skips", progress.skips},
            {"owes_validation", progress.is_validation_pending},
            {"training_data", to_json(progress.training_data)},
            {"validation_data", to_json(progress.validation_data)}};
  if (const auto& scale = progress.loss_scale) {
    json["loss_scale"] = {{"value", scale->value},
                          {"clean_steps", scale->clean_steps},
                          {"overflows", scale->overflows}};
  }
  for (const SkippedBatches& spike : progress.spikes)
    json["spikes"].push_back(spike_to_json(spike));
  if (!progress.rollback_checkpoints.empty()) {
    // The keys are those of the checkpoint format.
    json["lookout"] = {{"losses", progress.spike_detector.losses},
                       {"norms", progress.spike_detector.norms},
                       {"refuges", progress.rollback_checkpoints}};
  }
  if (const auto& [library, choices] = progress.tuned_gemms; !library.empty())
    json["tuned_gemms"] = {{"library", library}, {"choices", choices}};
  if (!progress.frozen_since.empty()) json["frozen_since"] = progress.frozen_since;
  if (!progress.missed_updates.empty()) json["missed_updates"] = progress.missed_updates;
  return json;
}

Progress progress_from(const Json& json, std::string_view source) try {
  const auto count = [&](const char* key, std::optional<int64_t> fallback = {}) {
    return fallback && !json.contains(key) ? *fallback : whole_number(json.at(key));
  };
  Progress progress{.iteration = count("iteration"),
                    .consumed_tokens = count("consumed_tokens"),
                    .applied_updates = count("applied_updates"),
                    .skips = count("skips"),
                    .training_data = data_position_from_json(json.at("training_data"), source),
                    .validation_data = data_position_from_json(json.at("validation_data"), source)};
  progress.is_validation_pending = json.value("owes_validation", false);
  progress.schedule = {.iterations = count("schedule_iterations", progress.applied_updates),
                       .samples = count("applied_samples"),
                       .tokens = count("schedule_tokens", progress.consumed_tokens),
                       .tokens_in_warmup = count("tokens_in_warmup", 0)};
  if (const auto scale = json.find("loss_scale"); scale != json.end()) {
    progress.loss_scale = {scale->at("value"), whole_number(scale->at("clean_steps")),
                           whole_number(scale->at("overflows"))};
  }
  for (const Json& spike : json.value("spikes", Json::array()))
    progress.spikes.push_back(spike_from(spike, source));
  if (const auto state = json.find("lookout"); state != json.end()) {
    state->at("losses").get_to(progress.spike_detector.losses);
    state->at("norms").get_to(progress.spike_detector.norms);
    progress.rollback_checkpoints = whole_numbers(state->at("refuges"));
    std::ranges::sort(progress.rollback_checkpoints);
  }
  if (const auto tuned = json.find("tuned_gemms"); tuned != json.end()) {
    tuned->at("library").get_to(progress.tuned_gemms.library);
    for (const auto& [form, choice] : tuned->at("choices").items())
      progress.tuned_gemms.choices[form] = whole_number(choice);
  }
  for (const auto& [tensor, updates] : json.value("frozen_since", Json::object_t()))
    progress.frozen_since[tensor] = whole_number(updates, 0, progress.applied_updates);
  for (const auto& [tensor, updates] : json.value("missed_updates", Json::object_t()))
    progress.missed_updates[tensor] = whole_number(updates, 0, progress.applied_updates);
  return progress;
} catch (const Json::exception& error) {
  refuse("the counters of the run in {} are damaged: {}", source, reason_of(error));
}

}  // namespace megalith
