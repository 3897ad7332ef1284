// Where each tensor of a Hugging Face model lies in the decoder's parameters. Both sides pair
// rotary channels as first half and second half, so no rows are permuted.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/shape.h"
#include "checkpoint/safetensors.h"
#include "models/model_settings.h"

namespace megalith {

inline constexpr const char* kWeightsFile = "model.safetensors";
inline constexpr const char* kWeightsIndexFile = "model.safetensors.index.json";
inline constexpr const char* kHeadKey = "lm_head.weight";

struct MappedTensor {
  std::string key;  ///< Theirs, as a model with a head names it.
  Extents extents;  ///< Theirs.
  std::string name;
  Shape shape;  ///< Of our whole parameter.
  Box box;      ///< The part of it that their tensor is.
  bool is_transposed = false;
  bool is_absent = false;  ///< The decoder has no such parameter, and zeros do the same.
};

/// The word embedding comes first. A tied head is left out.
std::vector<MappedTensor> map_tensors(const ModelSettings& settings);

/// What stands before every key but the head's, unless the model was saved without a head.
std::string_view body_prefix(const ModelSettings& settings);

}  // namespace megalith
