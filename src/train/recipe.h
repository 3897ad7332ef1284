// The optimizer and its schedule: what a resumed run must not change by accident.
#pragma once

#include <string_view>

#include "base/json.h"
#include "optim/optimizer.h"
#include "optim/schedule.h"

namespace megalith {

struct Recipe {
  OptimizerSettings optimizer;
  Schedule schedule;
};

/// Which recipe a resumed run follows where its flags and its checkpoint differ.
enum class RecipeSource { kBothAlike, kFlags, kCheckpoint };

Json to_json(const Recipe& recipe);

/// Refuses a difference that `source` does not settle, and another kind of optimizer in any case.
Recipe resume_recipe(const Recipe& from_flags, const Json& saved, RecipeSource source,
                     std::string_view checkpoint);

}  // namespace megalith
