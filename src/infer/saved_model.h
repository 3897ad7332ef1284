// A trained model on disk: a --save folder, one checkpoint in it, or a Hugging Face folder.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "checkpoint/tensor_source.h"
#include "models/decoder_settings.h"
#include "models/model.h"
#include "text/tokenizer.h"

namespace megalith {

struct SavedModel {
  Path folder;  ///< Of the checkpoint itself, if a --save folder was named.
  DecoderSettings settings;
  TensorSource weights;

  /// Gives null if the model has no tokenizer, and refuses one that is damaged or not supported.
  std::function<std::unique_ptr<Tokenizer>()> load_tokenizer;

  /// The ids that begin and end a document, as far as a Hugging Face folder's configs name them.
  std::optional<int32_t> bos;
  std::vector<int32_t> eods;

  /// The sequence length of training, which only a checkpoint knows.
  std::optional<int64_t> seq_length;
};

/// Refuses a path that holds no model, in the name of `flag`.
SavedModel open_model(const Path& path, std::string_view flag = "--load");

/// The model with its weights in `type`, for inference at positions below `longest`.
Model load_model(Device& device, const SavedModel& saved, DType type, int64_t longest);

}  // namespace megalith
