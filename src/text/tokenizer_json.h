// Reads Hugging Face's tokenizer.json. A part that is not built in is refused by name; one of the
// wrong shape throws a Json::exception.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/json.h"
#include "text/model_tables.h"
#include "text/text_pipeline.h"

namespace megalith {

struct TokenizerJson {
  struct WordPieceDecoder {
    std::string prefix = "##";
    bool tidies = true;
  };

  TextPipeline pipeline;
  int64_t first_added_id = 0;
  std::optional<int32_t> unknown;
  bool prefixes_space = false;  ///< Whether a text gets a leading U+2581, which decoding removes.
  std::optional<WordPieceDecoder> word_pieces;
  std::vector<int32_t> begin_marks;
  std::vector<int32_t> end_marks;

  /// The result need not be UTF-8.
  std::string decode(std::span<const int32_t> ids) const;
};

/// With `special_tokens_are_text`, special tokens are not looked for in a text.
TokenizerJson read_tokenizer_json(const Json& document, ModelTables tables,
                                  bool special_tokens_are_text);

}  // namespace megalith
