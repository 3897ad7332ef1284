// Translates between our models and Hugging Face's: config.json in both directions, and the names
// of the tensors. Here and in each type's file, "they" and "theirs" mean transformers.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "base/error.h"
#include "hugging_face/config_fields.h"
#include "hugging_face/export.h"
#include "hugging_face/import.h"
#include "models/rotary_config.h"
#include "models/tensor_map.h"

namespace megalith {

/// A key of config.json that is one of the model's fields, in both directions.
struct ConfigKey {
  const char* key;
  const char* field;
  Json fallback;                ///< What transformers assumes without the key.
  const char* alias = nullptr;  ///< Another name for a size, which wins.
};

/// One value of `model_type`.
struct HuggingFaceType {
  std::string_view name;
  std::string_view architecture;
  std::string_view form;  ///< Empty for the first form of its definition.
  /// Of every tensor but the head's. A model that was saved without its head leaves it out.
  std::string_view body_prefix;
  std::vector<ConfigKey> keys;

  /// Reads what `keys` cannot, in the spellings of transformers 4 and 5, and refuses a setting that
  /// would change the result and that we lack. Keys that nothing asks for are refused afterwards.
  void (*read)(const ConfigFields& config, ModelConfig& model);

  /// Writes what `keys` cannot, in the spelling that both versions read. For a model that the type
  /// cannot express, it writes the nearest config, whose differences the export then names.
  Json (*write)(const ModelConfig& model);

  /// Lists the tensors, and where each lies in our parameters.
  void (*map)(const TensorMap& root);

  /// Optional: whether a model has the piece that marks this type, by fields that never change. A
  /// model that was not imported is exported as the last type of its form that suits it, or else as
  /// the first.
  bool (*suits)(const ModelConfig& model) = nullptr;

  bool has_zero_centered_norms = false;  ///< Whether its norms have the gain 1 + w.

  /// Optional: another `model_type`, which also takes images and has this one as its `text_config`.
  std::string_view multimodal_name;

  /// Optional: sets the fields that only the tensors reveal, and drops tensors that we skip.
  void (*read_tensor_list)(WeightFiles& files, ModelConfig& model) = nullptr;

  /// Optional: describes a dropout of the config that training here would not apply, if any.
  std::string (*unsupported_dropout)(const ConfigFields& config) = nullptr;

  /// Optional: changes an exported tokenizer that transformers would misread beside this type.
  void (*adjust_tokenizer)(FileContents& files) = nullptr;
};

/// Gives the model's query heads equal shares of its width. The keys are for the refusal.
void split_into_heads(ModelConfig& model, const char* heads_key, const char* width_key);

/// Every key is honoured, known not to change what the model computes, or refused.
std::unique_ptr<ModelConfig> read_model_config(const Path& folder);

/// The same for a new model, from a config.json under any name or its folder. How the weights
/// beside it are quantized does not matter then.
std::unique_ptr<ModelConfig> read_architecture(const Path& path);

/// Refuses a config whose dropouts differ where we have one --hidden-dropout. Only training cares.
void check_dropout_is_supported(const Path& path);

struct ImportedModel {
  ModelConfigPtr config;
  TensorSource weights;  ///< Under the names of our parameters.
};

/// Refuses a tensor that is missing, misshapen or left over, by its name in the folder.
ImportedModel import_model(const Path& folder);

/// The `model_type` that it is exported as.
std::string_view hugging_face_type(const ModelConfig& model);

/// The same model. If flags have added something that its imported type lacks and another type has,
/// the result is exported as that other type.
ModelConfigPtr with_exportable_type(const ModelConfigPtr& model);

/// Refuses a model that its Hugging Face type cannot express, naming every difference.
Json make_model_config(const ModelConfig& model, const SpecialTokenIds& special_ids, DType type);

std::vector<MappedTensor> map_tensors(const ModelConfig& model);

/// Makes transformers read the files of an exported tokenizer correctly beside this model.
void adjust_tokenizer_files(const ModelConfig& model, FileContents& files);

}  // namespace megalith
