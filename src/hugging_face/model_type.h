// What we know of each kind of Hugging Face model. Each has a file of its name.
#pragma once

#include <string_view>
#include <vector>

#include "hugging_face/config_fields.h"
#include "hugging_face/tensor_map.h"
#include "hugging_face/weight_files.h"

namespace megalith {

struct ModelType {
  std::vector<std::string_view> names;  ///< As `model_type` spells it and its close relatives.

  /// Of every key but the head's, unless it was saved without a head.
  std::string_view body_prefix;

  /// Takes the spellings of transformers 4 and 5, with their defaults. Refuses a setting that would
  /// change the result and that we lack. A key that it does not ask for is refused afterwards.
  ModelSettings (*read)(const ConfigFields& config);

  /// The config that comes nearest, in the spelling that both versions read.
  Json (*write)(const ModelSettings& settings);

  void (*map)(const TensorMap& root);

  /// Optional: corrects what only the tensors tell.
  void (*settle)(WeightFiles& files, ModelSettings& settings) = nullptr;

  /// Optional: describes a dropout of the config that training here would not apply, if any.
  std::string (*unbuilt_dropout)(const ConfigFields& config) = nullptr;
};

ModelType gpt2_type();
ModelType llama_type();
ModelType bert_type();
ModelType t5_type();
ModelType bart_type();

/// The one as which a model is read and written.
ModelType type_of(const ModelSettings& settings);

std::vector<MappedTensor> map_tensors(const ModelSettings& settings);

}  // namespace megalith
