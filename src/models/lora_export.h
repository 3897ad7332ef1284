// The two forms in which a model with LoRA is exported: merged, or as a PEFT adapter.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "hugging_face/weight_files.h"
#include "models/model_config.h"

namespace megalith {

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
