// The weights of a Hugging Face folder, whole or sharded, under the names of our parameters.
#pragma once

#include "checkpoint/tensor_source.h"
#include "models/model_settings.h"

namespace megalith {

/// `settings` are those of the folder's config. Refuses a tensor that is missing, misshapen or
/// left over, by its name in the folder.
TensorSource import_weights(const Path& folder, const ModelSettings& settings);

}  // namespace megalith
