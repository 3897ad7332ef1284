// A Hugging Face folder as one of our models.
#pragma once

#include "checkpoint/tensor_source.h"
#include "models/model_settings.h"

namespace megalith {

struct ImportedModel {
  ModelSettings settings;
  TensorSource weights;  ///< Under the names of our parameters.
};

/// Refuses a tensor that is missing, misshapen or left over, by its name in the folder.
ImportedModel import_model(const Path& folder);

}  // namespace megalith
