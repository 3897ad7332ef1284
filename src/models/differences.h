// Compares a model with the one that its exported config.json describes. Any field that a Hugging
// Face type does not carry shows up here, so a new one is never dropped from an export unnoticed.
#pragma once

#include <string>
#include <vector>

#include "models/model_config.h"

namespace megalith {

/// A clause such as "needs --swiglu" for each field that makes the two compute different results.
std::vector<std::string> differences(const ModelConfig& model, const ModelConfig& theirs);

}  // namespace megalith
