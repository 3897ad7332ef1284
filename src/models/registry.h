// The models that registry.def lists, and their configs as checkpoints store them.
#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "models/model_config.h"

namespace megalith {

struct HuggingFaceType;

/// What a model's folder gives the registry, from its function `definition()`.
struct ModelDefinition {
  std::string_view family;              ///< For --model, which decides the samples and the loss.
  std::vector<std::string_view> forms;  ///< For --model-form, which decides the layers.

  /// A config with the defaults of one of those forms.
  std::unique_ptr<ModelConfig> (*create)(std::string_view form);

  std::vector<HuggingFaceType> (*hugging_face_types)();
};

#define MODEL(folder)           \
  namespace folder {            \
  ModelDefinition definition(); \
  }
#include "models/registry.def"
#undef MODEL

std::span<const ModelDefinition> model_definitions();

/// A config with its form's defaults and no sizes yet. An empty name stands for the default.
std::unique_ptr<ModelConfig> create_model(std::string_view family = {}, std::string_view form = {});

std::unique_ptr<ModelConfig> clone(const ModelConfig& model);

/// The model's entry in a checkpoint's manifest.
Json to_json(const ModelConfig& model);

/// Reads such an entry and checks it. A missing field takes its default, and an unknown one is
/// refused. `source` names the file in a refusal.
std::unique_ptr<ModelConfig> model_from_json(const Json& json, std::string_view source);

Model build_model(Device& device, const ModelConfig& config, nn::ModelSetup setup);

}  // namespace megalith
