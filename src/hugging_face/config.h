// config.json and generation_config.json, in both directions.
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
  std::optional<int32_t> pad;
  std::vector<int32_t> decoder_start;  ///< For T5 and BART: one token, and perhaps a forced second.
};

ModelSettings read_model_config(const Path& folder);

/// From both files, without ids from `vocabulary` on.
DocumentMarks read_document_marks(const Path& folder, int64_t vocabulary);

/// Refuses a model that no model type can express.
Json make_model_config(const ModelSettings& settings, const DocumentMarks& marks, DType type);

Json make_generation_config(const DocumentMarks& marks);

}  // namespace megalith
