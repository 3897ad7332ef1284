// LoRA as a part of a model's config, and a model with adapters as Hugging Face's tensors.
#pragma once

#include "hugging_face/export.h"
#include "models/model_config.h"

namespace megalith {

void add_lora_fields(FieldTable& table, nn::LoraSettings& lora);

/// For a model that has just been given a rank: gives it the pairs of A and B that PEFT would.
/// `base` names the Hugging Face model that its other weights come from, if there is one.
ModelConfigPtr with_new_adapters(const ModelConfig& config, std::string base);

/// Records that the base model and the adapters no longer add up to this model.
ModelConfigPtr with_changed_base(const ModelConfig& config);

/// The same model without adapters.
ModelConfigPtr without_lora(const ModelConfigPtr& config);

/// Makes each adapted weight read as W + scale · B · A. That is computed as it is read.
void merge_lora(const ModelConfig& config, TensorSource& weights);

struct PeftAdapter {
  std::shared_ptr<const Json> config;
  std::vector<MappedTensor> tensors;
};

/// `base_tensors` are those of the model without adapters. Refuses a model without adapters, and
/// one that they alone do not describe.
PeftAdapter to_peft_adapter(const ModelConfig& config, std::span<const MappedTensor> base_tensors);

}  // namespace megalith
