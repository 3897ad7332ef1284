// The safetensors of a Hugging Face folder, whole or sharded, by their keys.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "checkpoint/tensor_source.h"

namespace megalith {

inline constexpr const char* kWeightsFile = "model.safetensors";
inline constexpr const char* kWeightsIndexFile = "model.safetensors.index.json";

/// The file that holds each tensor.
using WeightFiles = std::map<std::string, std::shared_ptr<TensorFile>>;

/// Leaves out the masks and tables that older versions saved beside the weights.
WeightFiles open_weight_files(const Path& folder);

bool are_equal(const StoredBox& a, const StoredBox& b);

}  // namespace megalith
