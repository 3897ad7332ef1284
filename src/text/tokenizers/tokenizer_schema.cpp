// The parts of a tokenizer.json that are built in, and the keys that each may have. Every one of
// those keys is honoured, or cannot change an id or a decoded text.
#include "text/tokenizers/tokenizer_json.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/limits.h"

namespace megalith {
namespace {

using KnownKeys = std::vector<std::string_view>;

struct Stage {
  std::string_view members_key;  ///< Of its Sequence; empty if it has none.
  std::map<std::string, KnownKeys> types;
};

// Without effect here are `trim_offsets`, which moves offsets, as do all keys of ByteLevel after
// the model and RoBERTa's `add_prefix_space`; `pair`, for two texts; and `str_rep`, an old copy of
// `replacement`.
const std::map<std::string_view, Stage>& stages() {
  static const KnownKeys byte_level = {"add_prefix_space", "trim_offsets", "use_regex"};
  static const KnownKeys metaspace = {"replacement", "prepend_scheme", "split", "add_prefix_space",
                                      "str_rep"};
  static const KnownKeys replace = {"pattern", "content"};
  static const std::map<std::string_view, Stage> all = {
      {"model",
       {"",
        {{"BPE",
          {"unk_token", "fuse_unk", "byte_fallback", "ignore_merges", "dropout",
           "continuing_subword_prefix", "end_of_word_suffix"}},
         {"Unigram", {"unk_id", "byte_fallback"}},
         {"WordPiece", {"unk_token", "continuing_subword_prefix", "max_input_chars_per_word"}}}}},
      {"normalizer",
       {"normalizers",
        {{"BertNormalizer", {"clean_text", "handle_chinese_chars", "strip_accents", "lowercase"}},
         {"Lowercase", {}},
         {"NFC", {}},
         {"NFD", {}},
         {"NFKC", {}},
         {"NFKD", {}},
         {"Precompiled", {"precompiled_charsmap"}},
         {"Prepend", {"prepend"}},
         {"Replace", replace},
         {"Strip", {"strip_left", "strip_right"}},
         {"StripAccents", {}}}}},
      {"pre_tokenizer",
       {"pretokenizers",
        {{"BertPreTokenizer", {}},
         {"ByteLevel", byte_level},
         {"CharDelimiterSplit", {"delimiter"}},
         {"Digits", {"individual_digits"}},
         {"Metaspace", metaspace},
         {"Punctuation", {"behavior"}},
         {"Split", {"pattern", "behavior", "invert"}},
         {"Whitespace", {}},
         {"WhitespaceSplit", {}}}}},
      {"post_processor",
       {"processors",
        {{"BertProcessing", {"cls", "sep"}},
         {"ByteLevel", byte_level},
         {"RobertaProcessing", {"cls", "sep", "trim_offsets", "add_prefix_space"}},
         {"TemplateProcessing", {"single", "pair", "special_tokens"}}}}},
      {"decoder",
       {"decoders",
        {{"ByteFallback", {}},
         {"ByteLevel", byte_level},
         {"Fuse", {}},
         {"Metaspace", metaspace},
         {"Replace", replace},
         {"Strip", {"content", "start", "stop"}},
         {"WordPiece", {"prefix", "cleanup"}}}}}};
  return all;
}

/// A key whose value is null asks for nothing.
void check_keys(const Json& object, std::string_view owner, const KnownKeys& known) {
  for (const auto& [key, value] : object.get_ref<const Json::object_t&>()) {
    if (value.is_null() || std::ranges::find(known, key) != known.end()) continue;
    refuse_part(fmt::format("{} key", owner), key);
  }
}

void check_part(const Json& part, std::string_view stage) {
  const std::string type = part.at("type");
  const auto& types = stages().at(stage).types;
  if (!types.contains(type)) refuse_part(stage, type);
  KnownKeys known = types.at(type);
  known.emplace_back("type");
  check_keys(part, type, known);
  if (part.contains("pattern")) check_keys(part.at("pattern"), "pattern", {"Regex", "String"});
}

}  // namespace

void check_tokenizer_schema(const Json& document) {
  // `truncation` and `padding` shape batches, and transformers too turns them off unless asked.
  KnownKeys known = {"version", "truncation", "padding", "added_tokens"};
  for (const auto& entry : stages()) {
    const std::string_view stage = entry.first;
    known.push_back(stage);
    for_each_part(document, stage, [&](const Json& part) { check_part(part, stage); });
  }
  check_keys(document, "top-level", known);
  if (const Json version = document.value("version", Json("1.0")); version != "1.0") {
    refuse_part("version", version);
  }
  for (const Json& entry : document.value("added_tokens", Json::array())) {
    check_keys(entry, "added token",
               {"id", "content", "special", "normalized", "single_word", "lstrip", "rstrip"});
  }
}

void for_each_part(const Json& document, std::string_view stage,
                   const std::function<void(const Json&)>& read) {
  const std::string_view members_key = stages().at(stage).members_key;
  int64_t steps = 0;
  const std::function<void(const Json&)> visit = [&](const Json& part) {
    if (++steps > kMaxTokenizerSteps) {
      refuse("the {} has more than {} steps", stage, kMaxTokenizerSteps);
    }
    if (part.at("type") != "Sequence" || members_key.empty()) return read(part);
    check_keys(part, "Sequence", {"type", members_key});
    for (const Json& member : part.at(members_key)) visit(member);
  };
  if (document.contains(stage) && !document.at(stage).is_null()) visit(document.at(stage));
}

void refuse_part(std::string_view kind, const Json& value) {
  refuse(
      "the {} {:.200} is not supported; docs/guides/tokenization.md lists the parts of a "
      "tokenizer.json that are",
      kind, to_json_line(value));
}

}  // namespace megalith
