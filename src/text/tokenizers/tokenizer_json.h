// Reads Hugging Face's tokenizer.json, once check_tokenizer_schema() has passed it. A setting that
// is not built in is refused by name; a part of the wrong shape throws a Json::exception.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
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
  bool decodes_word_pieces = false;  ///< Whether WordPiece is among the decoders.
  bool decodes_bytes = false;        ///< Whether ByteLevel is.
  std::vector<int32_t> prefix_ids;
  std::vector<int32_t> suffix_ids;

  std::string decode(std::span<const int32_t> ids) const;
};

TokenizerJson read_tokenizer_json(const Json& document, ModelTables tables);

/// Refuses any other part or key by name. The model must have a type.
void check_tokenizer_schema(const Json& document);

/// Calls `read` on the part under `stage` ("normalizer"), or on each member if it is a Sequence.
void for_each_part(const Json& document, std::string_view stage,
                   const std::function<void(const Json&)>& read);

/// `kind` says what `value` is: "normalizer", "BPE option".
[[noreturn]] void refuse_part(std::string_view kind, const Json& value);

}  // namespace megalith
