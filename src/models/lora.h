// LoRA as a part of a model's config.
#pragma once

#include <string>

#include "models/model_config.h"

namespace megalith {

void add_lora_fields(FieldTable& table, nn::LoraSettings& lora);

/// For a model that has just been given a rank: chooses the same pairs of A and B as PEFT would.
/// `base` names the Hugging Face model that its other weights come from, if there is one.
ModelConfigPtr with_new_adapters(const ModelConfig& config, std::string base);

/// Records that the base model and the adapters no longer add up to this model.
ModelConfigPtr with_changed_base(const ModelConfig& config);

/// The same model without adapters.
ModelConfigPtr without_lora(const ModelConfigPtr& config);

}  // namespace megalith
