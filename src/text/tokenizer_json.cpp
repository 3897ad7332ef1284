#include "text/tokenizer_json.h"

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace megalith {
namespace {

constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

[[noreturn]] void refuse_part(std::string_view kind, const Json& value) {
  refuse("the {} {} is not supported; byte-level and SentencePiece-style BPE tokenizers are", kind,
         to_json_line(value));
}

std::string_view text_of(const Json& value) { return value.get_ref<const std::string&>(); }

bool has(const Json& object, const char* key) {
  return object.contains(key) && !object.at(key).is_null();
}

/// Calls `read` on the part under `key`, or on each member if it is a Sequence.
void for_each_part(const Json& document, const char* key, const char* members_key,
                   const std::function<void(const Json&)>& read) {
  const std::function<void(const Json&)> visit = [&](const Json& part) {
    if (part.at("type") != "Sequence") return read(part);
    for (const Json& member : part.at(members_key)) visit(member);
  };
  if (has(document, key)) visit(document.at(key));
}

BpeModel read_model(const Json& part, BpeTables tables) {
  for (const char* key : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    if (has(part, key) && part.at(key) != Json("") && part.at(key) != 0)
      refuse_part("BPE option", key);
  }
  BpeModel model{.tokens = std::move(tables.tokens),
                 .merges = MergeTable(tables.merges),
                 .byte_fallback = part.value("byte_fallback", false),
                 .ignore_merges = part.value("ignore_merges", false),
                 .fuse_unknown = part.value("fuse_unk", false)};
  if (has(part, "unk_token")) model.unknown = model.tokens.find(text_of(part.at("unk_token")));
  return model;
}

void read_normalizer(const Json& part, TokenizerJson& result) {
  using enum Normalizer::Kind;
  std::vector<Normalizer>& normalizers = result.pipeline.normalizers;
  const Json& type = part.at("type");
  if (type == "NFC" || type == "NFKC") {
    normalizers.push_back({.kind = type == "NFC" ? kNfc : kNfkc});
  } else if (type == "Prepend") {
    normalizers.push_back({kPrepend, part.at("prepend")});
    result.prefixes_space = true;
  } else if (type == "Replace") {
    const std::string replaced = part.at("pattern").value("String", "");
    if (replaced.empty()) refuse_part("normalizer", part);
    normalizers.push_back({kReplace, part.at("content"), replaced});
  } else {
    refuse_part("normalizer", type);
  }
}

SplitStep read_split(const Json& part) {
  const Json& behavior = part.at("behavior");
  const bool drops_gaps = behavior == "Removed" && part.value("invert", false);
  if (behavior != "Isolated" && !drops_gaps) refuse_part("Split behavior", behavior);
  const Json& pattern = part.at("pattern");
  return {Pattern(pattern.contains("Regex") ? text_of(pattern.at("Regex"))
                                            : escape_pattern(text_of(pattern.at("String")))),
          drops_gaps};
}

void read_metaspace(const Json& part, TokenizerJson& result) {
  using enum SpaceStep::Prefix;
  if (text_of(part.at("replacement")) != kMetaspace) refuse_part("pre-tokenizer", part);
  const std::string scheme =
      part.value("add_prefix_space", true) ? part.value("prepend_scheme", "always") : "never";
  const auto prefix = scheme == "always" ? kEveryWord : scheme == "first" ? kFirstWord : kNever;
  result.prefixes_space |= prefix != kNever;
  result.pipeline.steps.emplace_back(SpaceStep{std::string(kMetaspace), prefix});
  if (part.value("split", true)) {
    result.pipeline.steps.emplace_back(SplitStep{Pattern(fmt::format("{0}[^{0}]*+", kMetaspace))});
  }
}

void read_pre_tokenizer(const Json& part, TokenizerJson& result) {
  auto& steps = result.pipeline.steps;
  const Json& type = part.at("type");
  // Such a step would see the spelling of the bytes, which is never formed here.
  if (result.pipeline.model.byte_level) refuse_part("pre-tokenizer after ByteLevel", type);
  if (type == "ByteLevel") {
    result.pipeline.model.byte_level = true;
    if (part.value("add_prefix_space", true)) {
      steps.emplace_back(SpaceStep{" ", SpaceStep::Prefix::kEveryWord});
    }
    if (part.value("use_regex", true)) steps.emplace_back(SplitStep{Pattern(kGpt2Words)});
  } else if (type == "Digits") {
    const bool one_by_one = part.value("individual_digits", false);
    steps.emplace_back(SplitStep{Pattern(one_by_one ? R"(\p{N})" : R"(\p{N}+)")});
  } else if (type == "Split") {
    steps.emplace_back(read_split(part));
  } else if (type == "Metaspace") {
    read_metaspace(part, result);
  } else {
    refuse_part("pre-tokenizer", type);
  }
}

void read_added_token(const Json& entry, bool special_tokens_are_text, BpePipeline& pipeline) {
  const std::string content = entry.at("content");
  if (entry.value("single_word", false)) refuse_part("single_word token", content);
  const int32_t id = pipeline.model.tokens.find_or_append(content);
  if (entry.value("id", int64_t{id}) != id) {
    refuse("the added token '{}' claims id {}, but its place in the vocabulary is {}", content,
           to_json_line(entry.at("id")), id);
  }
  const bool is_special = entry.value("special", false);
  if (is_special && special_tokens_are_text) return;
  const AddedTokens::Token token{id, entry.value("lstrip", false), entry.value("rstrip", false)};
  if (entry.value("normalized", !is_special)) {
    pipeline.normalized_tokens.add(pipeline.normalize(content), token);
  } else {
    pipeline.raw_tokens.add(content, token);
  }
}

void read_post_processor(const Json& part, TokenizerJson& result) {
  const Json& type = part.at("type");
  if (type == "ByteLevel") return;  // It only moves offsets.
  if (type != "TemplateProcessing") refuse_part("post-processor", type);
  std::vector<int32_t>* marks = &result.begin_marks;
  for (const Json& item : part.at("single")) {
    if (item.contains("Sequence")) {
      marks = &result.end_marks;
      continue;
    }
    const std::string name = item.at("SpecialToken").at("id");
    for (const int64_t id : part.at("special_tokens").at(name).at("ids")) {
      if (result.pipeline.model.tokens.token(id).empty()) {
        refuse("the post-processor adds '{}' as id {}, which is not in the vocabulary", name, id);
      }
      marks->push_back(static_cast<int32_t>(id));
    }
  }
}

}  // namespace

TokenizerJson read_tokenizer_json(const Json& document, BpeTables tables,
                                  bool special_tokens_are_text) {
  TokenizerJson result{.pipeline = {.model = read_model(document.at("model"), std::move(tables))}};
  result.first_added_id = result.pipeline.model.tokens.size();
  for_each_part(document, "normalizer", "normalizers",
                [&](const Json& part) { read_normalizer(part, result); });
  for_each_part(document, "pre_tokenizer", "pretokenizers",
                [&](const Json& part) { read_pre_tokenizer(part, result); });
  result.pipeline.split_at_spaces_if_exact();
  for (const Json& entry : document.value("added_tokens", Json::array())) {
    read_added_token(entry, special_tokens_are_text, result.pipeline);
  }
  for_each_part(document, "post_processor", "processors",
                [&](const Json& part) { read_post_processor(part, result); });
  return result;
}

}  // namespace megalith
