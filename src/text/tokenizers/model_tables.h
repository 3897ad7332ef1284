// Reads the long lists of a tokenizer: its tokens, and their merges or scores. They go through
// simdjson: building a Json of them would take most of a tokenizer's loading time.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "text/tokenizers/bpe.h"

namespace megalith {

struct ModelTables {
  TokenTable tokens;
  std::vector<Merge> merges;
  std::vector<double> scores;
};

/// From the texts of vocab.json and merges.txt.
ModelTables read_gpt2_tables(const std::string& vocabulary, std::string_view merges);

/// From the text of tokenizer.json. Everything else in that file goes to `rest`, where the model
/// always has a type.
ModelTables read_json_tables(const std::string& text, Json& rest);

/// The inverse, for BPE: the `model` of a tokenizer.json, without its options.
Json to_json_model(const TokenTable& tokens, std::span<const Merge> merges);

}  // namespace megalith
