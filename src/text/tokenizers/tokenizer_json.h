// Reads Hugging Face's tokenizer.json, once check_tokenizer_schema() has passed it. A setting that
// is not built in is refused by name; a part of the wrong shape throws a Json::exception.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/json.h"
#include "text/tokenizers/decoders.h"
#include "text/tokenizers/model_tables.h"
#include "text/tokenizers/text_pipeline.h"

namespace megalith {

struct TokenizerJson {
  TextPipeline pipeline;
  int64_t first_added_id = 0;
  std::map<int32_t, std::string> normalized_texts;  ///< Of added tokens, as they are decoded.
  std::optional<int32_t> unknown;
  bool prefixes_space = false;  ///< Whether a text gets a leading U+2581.
  std::vector<Decoder> decoders;
  bool word_pieces = false;    ///< Whether WordPiece is among the decoders.
  bool decodes_bytes = false;  ///< Whether ByteLevel is.
  std::vector<int32_t> begin_marks;
  std::vector<int32_t> end_marks;

  std::string decode(std::span<const int32_t> ids) const;
};

TokenizerJson read_tokenizer_json(const Json& document, ModelTables tables);

}  // namespace megalith
