// The optimizer and its schedules: what a resumed run must not change by accident.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "base/setting.h"
#include "optim/optimizer_settings.h"
#include "optim/schedule.h"

namespace megalith {

struct Recipe {
  OptimizerSettings optimizer;
  LrSchedule schedule;
  DeepSpeedSchedule deepspeed_schedule;  ///< If it has a kind, it replaces the other.
  WeightDecay weight_decay;

  bool follows_deepspeed() const {
    return deepspeed_schedule.kind != DeepSpeedSchedule::Kind::kNone;
  }

  double rate(const SchedulePosition& position) const {
    return follows_deepspeed() ? deepspeed_schedule.learning_rate(position)
                               : schedule.learning_rate(position);
  }
};

/// Which recipe a resumed run follows where its flags and its checkpoint differ.
enum class RecipeSource { kBothAlike, kFlags, kCheckpoint };

/// Only the settings that shape the run.
Json to_json(const Recipe& recipe);

/// The same, without sources. Each is named by its flag, or by a phrase if several flags set it.
std::vector<Setting> recipe_settings(const Recipe& recipe);

/// Those names, by their keys in the JSON.
std::map<std::string, std::string> recipe_names(const Recipe& recipe);

/// Refuses a difference that `source` does not settle, and another kind of optimizer in any case.
/// The flags decide all that `saved` does not mention, as a converted checkpoint may not.
Recipe resume_recipe(const Recipe& from_flags, const Json& saved, RecipeSource source,
                     std::string_view checkpoint);

}  // namespace megalith
