// The tensors of a Hugging Face folder, under the names of our parameters.
#pragma once

#include <span>

#include "hugging_face/weight_files.h"

namespace megalith {

/// Refuses a tensor that is missing, misshapen or left over, by its name in the folder. Keys that
/// begin with `body_prefix` may lack it, as in a model that was saved without its head.
TensorSource import_tensors(const Path& folder, WeightFiles files,
                            std::span<const MappedTensor> tensors, std::string_view body_prefix);

}  // namespace megalith
