// The optimizer and its learning rate and weight decay schedules, which a resumed run must not
// change by accident.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "base/setting.h"
#include "optim/optimizer_settings.h"
#include "optim/schedule.h"

namespace megalith {

/// The embeddings and the head follow the same schedule between these learning rates.
struct DecoupledLr {
  double max_lr = 0;
  double min_lr = 0;
};

struct Recipe {
  OptimizerSettings optimizer;
  LrSchedule schedule;
  DeepSpeedSchedule deepspeed_schedule;  ///< Replaces `schedule` unless its kind is kNone.
  WeightDecay weight_decay;
  std::optional<DecoupledLr> decoupled;  ///< Only with `schedule`.
  // Each of these replaces both schedules.
  std::optional<Cooldown> cooldown;
  std::optional<LrSweep> sweep;

  bool follows_deepspeed() const {
    return deepspeed_schedule.kind != DeepSpeedSchedule::Kind::kNone;
  }
  double learning_rate(const SchedulePosition& position) const;
  double decoupled_lr(const SchedulePosition& position) const;
};

/// Which recipe a resumed run follows where its flags and its checkpoint differ.
enum class RecipeSource { kBothAlike, kFlags, kCheckpoint };

/// Includes only the settings that affect the run.
Json to_json(const Recipe& recipe);

/// The same settings, each named by its flag, or by a phrase if several flags determine it.
std::vector<Setting> recipe_settings(const Recipe& recipe);

/// Maps the JSON keys to those names.
std::map<std::string, std::string> recipe_names(const Recipe& recipe);

/// The recipe that a checkpoint stores. Settings that it lacks come from `fallback`.
Recipe stored_recipe(Recipe fallback, const Json& saved, std::string_view checkpoint);

/// Refuses a difference that `source` does not resolve, and always a different optimizer. Settings
/// missing from `saved`, as in a converted checkpoint, come from the flags.
Recipe resume_recipe(const Recipe& from_flags, const Json& saved, RecipeSource source,
                     std::string_view checkpoint);

}  // namespace megalith
