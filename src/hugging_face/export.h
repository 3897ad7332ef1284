// Writes a folder that `transformers` loads by itself, straight from tensors on disk.
#pragma once

#include "checkpoint/tensor_source.h"
#include "hugging_face/config.h"
#include "text/tokenizer.h"

namespace megalith {

struct ExportSettings {
  Path output;
  DType type = DType::kF32;
  int64_t shard_bytes = 5'000'000'000;  ///< A file holds at most this much, or one tensor.
};

struct ExportedModel {
  const ModelSettings& settings;
  const TensorSource& weights;
  DocumentMarks marks;
  FileContents tokenizer_files;
};

/// The output must be a new or an empty folder. A failure leaves nothing in it. Returns the
/// model type.
std::string export_model(const ExportedModel& model, const ExportSettings& settings);

}  // namespace megalith
