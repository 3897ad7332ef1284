#include "text/corpus/preprocess_counts.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/json_number.h"

namespace megalith {

std::string TokenCounts::summary() const {
  return fmt::format("{} documents, {} sequences, {} tokens{}{}", documents, sequences, tokens,
                     unknown_tokens > 0 ? fmt::format(" ({} unknown)", unknown_tokens) : "",
                     special_tokens > 0
                         ? fmt::format(" ({} special tokens named in the text)", special_tokens)
                         : "");
}

bool PreprocessCounts::has_tokens() const {
  return std::ranges::any_of(outputs, [](const TokenCounts& output) { return output.tokens > 0; });
}

PreprocessCounts& PreprocessCounts::operator+=(const PreprocessCounts& other) {
  input += other.input;
  for (size_t key = 0; key < outputs.size(); ++key) {
    const TokenCounts& more = other.outputs.at(key);
    outputs[key].documents += more.documents;
    outputs[key].sequences += more.sequences;
    outputs[key].tokens += more.tokens;
    outputs[key].unknown_tokens += more.unknown_tokens;
    outputs[key].special_tokens += more.special_tokens;
  }
  return *this;
}

void to_json(Json& json, const PreprocessCounts& counts) {
  json["input"] = counts.input;
  for (const TokenCounts& output : counts.outputs) {
    json["outputs"].push_back({{"documents", output.documents},
                               {"sequences", output.sequences},
                               {"tokens", output.tokens},
                               {"unknown_tokens", output.unknown_tokens},
                               {"special_tokens", output.special_tokens}});
  }
}

void from_json(const Json& json, PreprocessCounts& counts) {
  counts = {.input = json.at("input")};
  for (const Json& output : json.at("outputs")) {
    const auto count = [&](const char* key) { return whole_number(output.at(key)); };
    counts.outputs.push_back({count("documents"), count("sequences"), count("tokens"),
                              count("unknown_tokens"), count("special_tokens")});
  }
}

}  // namespace megalith
