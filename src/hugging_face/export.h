// Writes a folder that `transformers` loads by itself, straight from tensors on disk.
#pragma once

#include "base/output.h"
#include "hugging_face/generation_config.h"
#include "hugging_face/weight_files.h"
#include "text/tokenizers/tokenizer.h"

namespace megalith {

struct ExportSettings {
  OutputPlace output{"--output"};
  DType type = DType::kF32;
  int64_t shard_bytes = 5'000'000'000;  ///< A file holds at most this much, or one tensor.
};

struct ExportedModel {
  std::vector<MappedTensor> tensors;
  const TensorSource& weights;
  SpecialTokenIds special_ids;
  const Json* generation_config;  ///< The one that came in with the model, if any.
  FileContents tokenizer_files;
};

/// A failure leaves the output as it was.
void export_model(const ExportedModel& model, const Json& config, const ExportSettings& settings);

/// The same for a PEFT adapter, whose tensors `model` lists.
void export_adapter(const ExportedModel& model, const Json& adapter_config,
                    const ExportSettings& settings);

}  // namespace megalith
