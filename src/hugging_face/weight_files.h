// The safetensors of a Hugging Face folder, whole or sharded, by their keys.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "checkpoint/tensor_source.h"

namespace megalith {

inline constexpr const char* kWeightsFile = "model.safetensors";
inline constexpr const char* kWeightsIndexFile = "model.safetensors.index.json";
inline constexpr const char* kAdapterWeightsFile = "adapter_model.safetensors";
inline constexpr const char* kAdapterConfigFile = "adapter_config.json";

/// A box of one of our parameters, and where it lies in a Hugging Face tensor.
struct TensorPart {
  std::string name;
  Shape shape;  ///< Of our whole parameter.
  Box box;
  int64_t row = 0;  ///< In that tensor, seen as a matrix with its last extent as the columns.
  int64_t column = 0;
  bool is_transposed = false;
  int64_t column_step = 1;  ///< 2 if it takes every second column there.
  float offset = 0;         ///< What an export adds to our values. An imported model needs none.
};

/// A tensor of a Hugging Face model.
struct MappedTensor {
  std::string key;  ///< As a model with a head names it.
  Extents extents;
  std::vector<TensorPart> parts;     ///< None if we lack the parameter, which is then all zeros.
  std::vector<std::string> aliases;  ///< Other keys of the same tensor; a folder may have any.
  bool is_fp32 = false;              ///< Whether it stays in fp32 in an export of another type.
  std::vector<std::string> copies;   ///< Further aliases, under which an export repeats it.
};

/// The file that holds each tensor.
using WeightFiles = std::map<std::string, std::shared_ptr<TensorFile>>;

/// Leaves out the masks and tables that older versions saved beside the weights.
WeightFiles open_weight_files(const Path& folder);

/// Whether two whole tensors have the same type and bytes.
bool are_equal(const StoredBox& a, const StoredBox& b);

}  // namespace megalith
