// Reads the two long lists of a BPE tokenizer, its tokens and its merges. They go through simdjson:
// building a Json of them would take most of a tokenizer's loading time.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "text/bpe.h"

namespace megalith {

struct BpeTables {
  TokenTable tokens;
  std::vector<Merge> merges;
};

/// From the texts of vocab.json and merges.txt.
BpeTables read_gpt2_tables(const std::string& vocabulary, std::string_view merges);

/// From the text of tokenizer.json. Everything else in that file goes to `rest`.
BpeTables read_json_tables(const std::string& text, Json& rest);

/// The reverse: the `model` of a tokenizer.json, without its options.
Json to_json_model(const TokenTable& tokens, std::span<const Merge> merges);

}  // namespace megalith
