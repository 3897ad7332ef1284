// config.json, in both directions.
#pragma once

#include "base/dtype.h"
#include "base/json.h"
#include "hugging_face/generation_config.h"
#include "models/model_settings.h"

namespace megalith {

inline constexpr const char* kModelConfigFile = "config.json";

/// Every key is honoured, known not to change what the model computes, or refused.
ModelSettings read_model_config(const Path& folder);

/// Refuses a config whose dropouts differ where we have one --hidden-dropout. Only training cares.
void check_dropout_is_built(const Path& folder);

/// Refuses a model that no model type can express.
Json make_model_config(const ModelSettings& settings, const DocumentMarks& marks, DType type);

}  // namespace megalith
