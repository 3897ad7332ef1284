#include "config/inheritance.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "models/registry.h"

namespace megalith {
namespace {

/// A converted checkpoint may have none.
std::vector<Setting> stored_settings(const Checkpoint& checkpoint) try {
  std::vector<Setting> settings;
  for (const auto& [name, entry] : checkpoint.training().value("settings", Json::object_t()))
    settings.push_back({name, setting_value_from(entry.at("value")), entry.at("source")});
  return settings;
} catch (const Json::exception& error) {
  refuse("the settings in {} are damaged: {}", checkpoint.folder().string(), reason_of(error));
}

/// Derived values are recomputed, so that they follow the flags they depend on. The global batch
/// size is inherited anyway: its default depends on the number of ranks, which must not change
/// results.
std::vector<Setting> settings_to_inherit(const Checkpoint& checkpoint) {
  std::vector<Setting> settings = stored_settings(checkpoint);
  const auto batch = std::ranges::find(settings, "--global-batch-size", &Setting::name);
  if (batch != settings.end()) batch->source = kCheckpointSource;
  return settings;
}

/// The value as it would be typed. Long lists are truncated, as they may name thousands of files.
std::string short_text(const SettingValue& value) {
  constexpr size_t kMostWords = 6;
  if (const bool* is_on = std::get_if<bool>(&value)) return *is_on ? "on" : "off";
  const auto* list = std::get_if<std::vector<std::string>>(&value);
  if (list != nullptr && list->size() > kMostWords)
    return fmt::format("{} ...", fmt::join(std::span(*list).first(kMostWords), " "));
  return value == SettingValue() ? "none" : to_text(value);
}

std::string as_flags(std::span<const Setting> settings) {
  std::vector<std::string> flags;
  for (const auto& [name, value, source] : settings) {
    if (value == SettingValue() || value == SettingValue(false)) {
      flags.push_back(negation_of(name));
    } else {
      flags.push_back(value == SettingValue(true) ? name : name + " " + short_text(value));
    }
  }
  return fmt::to_string(fmt::join(flags, " "));
}

/// Maps a setting's name to its old and new values.
using Changes = std::map<std::string, std::pair<std::string, std::string>>;

void add_flag_changes(const Options& options, const Checkpoint& checkpoint, const Job& job,
                      Changes& changes) {
  for (const Setting& before : stored_settings(checkpoint)) {
    const auto now = std::ranges::find(job.settings, before.name, &Setting::name);
    if (now == job.settings.end() || now->source == kDerivedSource) continue;
    if (options.inherits(before.name) && to_text(now->value) != to_text(before.value))
      changes.try_emplace(before.name, short_text(before.value), short_text(now->value));
  }
}

void add_recipe_changes(const Checkpoint& checkpoint, const Recipe& recipe, Changes& changes) {
  const Json saved = checkpoint.training().value("recipe", Json::object());
  const Json now = to_json(recipe);
  for (const auto& [key, name] : recipe_names(recipe)) {
    if (saved.contains(key) && saved.at(key) != now.at(key)) {
      changes.try_emplace(name, short_text(setting_value_from(saved.at(key))),
                          short_text(setting_value_from(now.at(key))));
    }
  }
}

void add_model_changes(const Checkpoint& checkpoint, const ModelConfig& model, Changes& changes) {
  const Json saved =
      to_json(*model_from_json(checkpoint.model(), checkpoint.folder().string())).flatten();
  const Json now = to_json(model).flatten();
  for (const auto& [key, value] : now.items()) {
    if (const Json before = saved.value(key, Json()); before != value)
      changes.try_emplace("the model's " + key.substr(1), to_json_line(before),
                          to_json_line(value));
  }
}

/// These flags change only the rounding, so they are not inherited. But a run with
/// --reproducible-sums expects to keep its bits.
void warn_about_other_rounding(const Checkpoint& checkpoint, const Job& job) {
  constexpr std::string_view kFlags[] = {
      "--micro-batch-size",          "--tensor-model-parallel-size",
      "--sequence-parallel",         "--pipeline-model-parallel-size",
      "--ds-sequence-parallel-size", "--context-parallel-size",
      "--moe-expert-parallel-size"};
  for (const Setting& before : stored_settings(checkpoint)) {
    const auto now = std::ranges::find(job.settings, before.name, &Setting::name);
    if (std::ranges::count(kFlags, before.name) == 0 || now == job.settings.end() ||
        to_text(now->value) == to_text(before.value))
      continue;
    note(
        "warning: {} changes from {} to {}, which changes the rounding even with "
        "--reproducible-sums",
        before.name, short_text(before.value), short_text(now->value));
  }
}

}  // namespace

void inherit_flags(Options& options, const Checkpoint& checkpoint) {
  const std::vector<Setting> omitted = options.omitted(settings_to_inherit(checkpoint));
  try {
    for (const Setting& setting : omitted) options.inherit(setting);
  } catch (const InputError& error) {
    refuse("{}, which comes from {}; give that flag a value", error.what(),
           checkpoint.folder().string());
  }
  if (!omitted.empty()) note("inherited from the checkpoint: {}", as_flags(omitted));
}

void inherit_flags(Options& options, const Origin& origin) {
  if (origin.resumed) return inherit_flags(options, *origin.resumed);
  if (!origin.model || !origin.model->is_checkpoint) return;
  const Checkpoint checkpoint(origin.model->folder);
  const std::vector<Setting> omitted = options.omitted(stored_settings(checkpoint));
  if (!omitted.empty())
    note("this is a new run, which does not inherit from the checkpoint: {}", as_flags(omitted));
}

void note_changes(const Options& options, const Origin& origin, const Job& job) {
  if (!origin.resumed) return;
  if (job.trainer.sums == GradientSums::kReproducible)
    warn_about_other_rounding(*origin.resumed, job);
  Changes changes;
  add_flag_changes(options, *origin.resumed, job, changes);
  add_recipe_changes(*origin.resumed, job.recipe, changes);
  add_model_changes(*origin.resumed, *job.trainer.model, changes);
  for (const auto& [name, values] : changes) {
    note("{} changes from {} to {} after iteration {}", name, values.first, values.second,
         origin.progress.iteration);
  }
}

std::optional<bool> has_work_left(const Checkpoint& checkpoint, const Progress& progress) {
  const std::vector<Setting> settings = stored_settings(checkpoint);
  const auto count = [&](std::string_view name) -> std::optional<int64_t> {
    const auto found = std::ranges::find(settings, name, &Setting::name);
    const int64_t* number = found == settings.end() ? nullptr : std::get_if<int64_t>(&found->value);
    return number == nullptr ? std::nullopt : std::optional(*number);
  };
  const std::optional<int64_t> iterations = count("--train-iters");
  if (!iterations) return std::nullopt;
  const LoopSettings own{.iterations = *iterations, .tokens = count("--train-tokens")};
  return !own.is_over(progress) || progress.is_validation_pending;
}

}  // namespace megalith
