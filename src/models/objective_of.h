// What each family is trained to do.
#pragma once

#include "data/data_settings.h"
#include "models/model_settings.h"

namespace megalith {

inline Objective objective_of(Family family) {
  if (family == Family::kBert) return Objective::kMaskedTokens;
  if (family == Family::kT5) return Objective::kSpans;
  return family == Family::kBart ? Objective::kInfilling : Objective::kNextToken;
}

}  // namespace megalith
