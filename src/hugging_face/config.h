// config.json of the model types `gpt2` and `llama`, in both directions.
#pragma once

#include <optional>
#include <vector>

#include "base/dtype.h"
#include "base/json.h"
#include "models/model_settings.h"

namespace megalith {

inline constexpr const char* kModelConfigFile = "config.json";
inline constexpr const char* kGenerationConfigFile = "generation_config.json";

/// The ids that begin and end a document. Chat models have several that end one.
struct DocumentMarks {
  std::optional<int32_t> bos;
  std::vector<int32_t> eods;
};

/// Which of the two model types a decoder is written as.
inline bool is_llama(const ModelSettings& settings) {
  return settings.positions == Positions::kRotary;
}

/// Reads the spellings of transformers 4 and 5, with their defaults. Refuses a setting that would
/// change the result and that the decoder lacks.
ModelSettings read_model_config(const Path& folder);

/// From config.json and generation_config.json, without ids from `vocabulary` on.
DocumentMarks read_document_marks(const Path& folder, int64_t vocabulary);

/// In the spelling that both versions read. Refuses a decoder that neither model type can express.
Json make_model_config(const ModelSettings& settings, const DocumentMarks& marks, DType type);

Json make_generation_config(const DocumentMarks& marks);

}  // namespace megalith
