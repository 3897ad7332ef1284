// Reads Hugging Face's tokenizer.json, as far as it describes a BPE tokenizer. A part that is not
// built in is refused by name; one of the wrong shape throws a Json::exception.
#pragma once

#include <cstdint>
#include <vector>

#include "base/json.h"
#include "text/bpe_pipeline.h"
#include "text/bpe_tables.h"

namespace megalith {

struct TokenizerJson {
  BpePipeline pipeline;
  int64_t first_added_id = 0;
  bool prefixes_space = false;  ///< Whether a text gets a leading U+2581, which decoding removes.
  std::vector<int32_t> begin_marks;
  std::vector<int32_t> end_marks;
};

/// With `special_tokens_are_text`, special tokens are not looked for in a text.
TokenizerJson read_tokenizer_json(const Json& document, BpeTables tables,
                                  bool special_tokens_are_text);

}  // namespace megalith
