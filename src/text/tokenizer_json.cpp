#include "text/tokenizer_json.h"

#include <functional>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "base/json_number.h"
#include "text/base64.h"
#include "text/character_map.h"
#include "text/gpt2_words.h"

namespace megalith {
namespace {

using Words = SplitStep::Words;

// The insides of two character classes: BERT's punctuation, and \w as Rust defines it.
constexpr std::string_view kPunctuation = R"(\p{P}$+<=>^`|~)";
constexpr std::string_view kWordCharacters =
    R"(\p{L}\p{M}\p{Nd}\p{Nl}\p{Pc}\x{200C}\x{200D}\x{24B6}-\x{24E9})"
    R"(\x{1F130}-\x{1F149}\x{1F150}-\x{1F169}\x{1F170}-\x{1F189})";

[[noreturn]] void refuse_part(std::string_view kind, const Json& value) {
  refuse(
      "the {} {:.200} is not supported; docs/text.md lists the parts of a tokenizer.json that are",
      kind, to_json_line(value));
}

std::string_view text_of(const Json& value) { return value.get_ref<const std::string&>(); }

bool has(const Json& object, const char* key) {
  return object.contains(key) && !object.at(key).is_null();
}

/// Calls `read` on the part under `key`, or on each member if it is a Sequence.
void for_each_part(const Json& document, const char* key, const char* members_key,
                   const std::function<void(const Json&)>& read) {
  int64_t steps = 0;
  const std::function<void(const Json&)> visit = [&](const Json& part) {
    if (++steps > kMostTokenizerSteps)
      refuse("the {} has more than {} steps", key, kMostTokenizerSteps);
    if (part.at("type") != "Sequence") return read(part);
    for (const Json& member : part.at(members_key)) visit(member);
  };
  if (has(document, key)) visit(document.at(key));
}

std::optional<int32_t> read_unknown(const Json& part, const TokenTable& tokens) {
  if (has(part, "unk_token")) return tokens.find(text_of(part.at("unk_token")));
  if (!has(part, "unk_id")) return std::nullopt;
  return tokens.find(tokens.token(whole_number(part.at("unk_id"))));
}

BpeModel read_bpe(const Json& part, const ModelTables& tables, std::optional<int32_t> unknown) {
  for (const char* key : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    if (has(part, key) && part.at(key) != Json("") && part.at(key) != 0)
      refuse_part("BPE option", key);
  }
  return {.merges = MergeTable(tables.merges),
          .byte_fallback = part.value("byte_fallback", false),
          .ignore_merges = part.value("ignore_merges", false),
          .fuse_unknown = part.value("fuse_unk", false),
          .unknown = unknown};
}

void read_model(const Json& part, ModelTables tables, TokenizerJson& result) {
  auto& model = result.pipeline.model;
  result.unknown = read_unknown(part, tables.tokens);
  result.first_added_id = tables.tokens.size();
  if (part.at("type") == "Unigram") {
    model = UnigramModel{tables.scores, result.unknown, part.value("byte_fallback", false)};
  } else if (part.at("type") == "WordPiece") {
    if (!result.unknown) refuse("the WordPiece vocabulary lacks its token for unknown words");
    const WordPieceModel pieces{tables.tokens.size(), *result.unknown,
                                part.value("continuing_subword_prefix", "##"),
                                whole_number(part.value("max_input_chars_per_word", Json(100)))};
    result.word_pieces = {.prefix = pieces.prefix, .tidies = false};
    model = pieces;
  } else {
    model = read_bpe(part, tables, result.unknown);
  }
  result.pipeline.tokens = std::move(tables.tokens);
}

Pattern read_pattern(const Json& pattern) {
  return Pattern(pattern.contains("Regex") ? text_of(pattern.at("Regex"))
                                           : escape_pattern(text_of(pattern.at("String"))));
}

std::string read_replacement(const Json& text) {
  if (std::ssize(text_of(text)) > kMostReplacementBytes) {
    refuse("a normalizer puts in a text of more than {} bytes", kMostReplacementBytes);
  }
  return text;
}

Normalizer read_replace(const Json& part) {
  const Json& pattern = part.at("pattern");
  const std::string content = read_replacement(part.at("content"));
  if (pattern.contains("Regex")) return replacing(read_pattern(pattern), content);
  const std::string replaced = pattern.at("String");
  if (replaced.empty()) refuse_part("normalizer", part);
  return replacing(replaced, content);
}

BertNormalizer read_bert_normalizer(const Json& part) {
  const bool lowers = part.value("lowercase", true);
  return {.cleans = part.value("clean_text", true),
          .parts_ideographs = part.value("handle_chinese_chars", true),
          .strips_accents = has(part, "strip_accents") ? part.at("strip_accents") == true : lowers,
          .lowers = lowers};
}

Normalizer read_normalizer(const Json& part) {
  using enum UnicodeForm;
  const std::map<std::string, UnicodeForm> forms = {
      {"NFC", kNfc}, {"NFD", kNfd}, {"NFKC", kNfkc}, {"NFKD", kNfkd}};
  const std::string type = part.at("type");
  if (forms.contains(type)) return unicode_normalizer(forms.at(type));
  if (type == "Prepend") return prepending(read_replacement(part.at("prepend")));
  if (type == "Replace") return read_replace(part);
  if (type == "Strip") return stripping(part.at("strip_left"), part.at("strip_right"));
  if (type == "Lowercase") return to_lower_case;
  if (type == "StripAccents") return without_marks;
  if (type == "BertNormalizer") return read_bert_normalizer(part);
  if (type != "Precompiled") refuse_part("normalizer", type);
  return CharacterMap(from_base64(text_of(part.at("precompiled_charsmap"))));
}

Words read_behavior(const Json& part) {
  const std::string behavior = part.value("behavior", "Isolated");
  const bool is_inverted = part.value("invert", false);
  if (behavior == "Isolated") return Words::kBoth;
  if (behavior == "Removed") return is_inverted ? Words::kMatches : Words::kGaps;
  if (behavior == "MergedWithPrevious" && !is_inverted) return Words::kGapWithMatch;
  refuse_part("Split behavior", behavior);
}

SplitStep read_split(const Json& part) {
  const Json& type = part.at("type");
  if (type == "Split") return {read_pattern(part.at("pattern")), read_behavior(part)};
  if (type == "Punctuation")
    return {Pattern(fmt::format("[{}]", kPunctuation)), read_behavior(part)};
  if (type == "Digits") {
    return {Pattern(part.value("individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)")};
  }
  if (type == "WhitespaceSplit") return {Pattern(R"(\S++)"), Words::kMatches};
  if (type == "Whitespace") {
    return {Pattern(fmt::format(R"([{0}]++|[^\s{0}]++)", kWordCharacters)), Words::kMatches};
  }
  if (type != "BertPreTokenizer") refuse_part("pre-tokenizer", type);
  return {Pattern(fmt::format(R"([^\s{0}]++|[{0}])", kPunctuation)), Words::kMatches};
}

void read_metaspace(const Json& part, TokenizerJson& result) {
  using enum SpaceStep::Prefix;
  if (text_of(part.at("replacement")) != kMetaspace) refuse_part("pre-tokenizer", part);
  const std::string scheme =
      part.value("add_prefix_space", true) ? part.value("prepend_scheme", "always") : "never";
  if (scheme != "always" && scheme != "first" && scheme != "never")
    refuse_part("pre-tokenizer", part);
  const auto prefix = scheme == "always" ? kEveryWord : scheme == "first" ? kFirstWord : kNever;
  result.prefixes_space |= prefix != kNever;
  result.pipeline.steps.emplace_back(SpaceStep{std::string(kMetaspace), prefix});
  if (part.value("split", true)) {
    result.pipeline.steps.emplace_back(SplitStep{Pattern(fmt::format("{0}[^{0}]*+", kMetaspace))});
  }
}

void read_byte_level(const Json& part, TextPipeline& pipeline) {
  auto* bpe = std::get_if<BpeModel>(&pipeline.model);
  if (bpe == nullptr) refuse_part("pre-tokenizer of a model other than BPE", part.at("type"));
  bpe->byte_level = true;
  if (part.value("add_prefix_space", true)) {
    pipeline.steps.emplace_back(SpaceStep{" ", SpaceStep::Prefix::kEveryWord});
  }
  if (part.value("use_regex", true)) pipeline.steps.emplace_back(SplitStep{gpt2_words()});
}

void read_pre_tokenizer(const Json& part, TokenizerJson& result) {
  const Json& type = part.at("type");
  // Such a step would see the spelling of the bytes, which is never formed here.
  if (result.pipeline.is_byte_level()) refuse_part("pre-tokenizer after ByteLevel", type);
  if (type == "ByteLevel") return read_byte_level(part, result.pipeline);
  if (type == "Metaspace") return read_metaspace(part, result);
  result.pipeline.steps.emplace_back(read_split(part));
}

void read_added_token(const Json& entry, bool special_tokens_are_text, TextPipeline& pipeline) {
  const std::string content = entry.at("content");
  if (entry.value("single_word", false)) refuse_part("single_word token", content);
  const int32_t id = pipeline.tokens.find_or_append(content);
  if (entry.value("id", Json(id)) != id) {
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
  const auto mark = [&](const std::string& name, const Json& number) {
    const int64_t id = whole_number(number);
    if (result.pipeline.tokens.token(id).empty()) {
      refuse("the post-processor adds '{}' as id {}, which is not in the vocabulary", name, id);
    }
    return static_cast<int32_t>(id);
  };
  const Json& type = part.at("type");
  if (type == "ByteLevel") return;  // It only moves offsets.
  if (type == "BertProcessing" || type == "RobertaProcessing") {
    result.begin_marks.push_back(mark(part.at("cls").at(0), part.at("cls").at(1)));
    return result.end_marks.push_back(mark(part.at("sep").at(0), part.at("sep").at(1)));
  }
  if (type != "TemplateProcessing") refuse_part("post-processor", type);
  std::vector<int32_t>* marks = &result.begin_marks;
  for (const Json& item : part.at("single")) {
    if (item.contains("Sequence")) {
      marks = &result.end_marks;
      continue;
    }
    const std::string name = item.at("SpecialToken").at("id");
    for (const Json& id : part.at("special_tokens").at(name).at("ids")) {
      marks->push_back(mark(name, id));
    }
  }
}

/// All decoders but WordPiece's only undo what the encoder did, and are inferred from that.
void read_decoder(const Json& part, TokenizerJson& result) {
  const std::set<std::string> inferred = {"ByteFallback", "ByteLevel", "Fuse",
                                          "Metaspace",    "Replace",   "Strip"};
  const std::string type = part.at("type");
  result.word_pieces.reset();
  if (type == "WordPiece") {
    result.word_pieces = {part.value("prefix", "##"), part.value("cleanup", true)};
  } else if (!inferred.contains(type)) {
    refuse_part("decoder", type);
  }
}

}  // namespace

std::string TokenizerJson::decode(std::span<const int32_t> ids) const {
  const TokenTable& tokens = pipeline.tokens;
  if (word_pieces) return decode_word_pieces(tokens, ids, word_pieces->prefix, word_pieces->tidies);
  return pipeline.is_byte_level() ? tokens.decode_byte_level(ids, first_added_id)
                                  : tokens.decode_metaspace(ids, prefixes_space);
}

TokenizerJson read_tokenizer_json(const Json& document, ModelTables tables,
                                  bool special_tokens_are_text) {
  TokenizerJson result;
  read_model(document.at("model"), std::move(tables), result);
  for_each_part(document, "normalizer", "normalizers", [&](const Json& part) {
    result.pipeline.normalizers.push_back(read_normalizer(part));
    result.prefixes_space |= part.at("type") == "Prepend";
  });
  for_each_part(document, "pre_tokenizer", "pretokenizers",
                [&](const Json& part) { read_pre_tokenizer(part, result); });
  result.pipeline.split_at_spaces_if_exact();
  for (const Json& entry : document.value("added_tokens", Json::array())) {
    read_added_token(entry, special_tokens_are_text, result.pipeline);
  }
  for_each_part(document, "post_processor", "processors",
                [&](const Json& part) { read_post_processor(part, result); });
  for_each_part(document, "decoder", "decoders",
                [&](const Json& part) { read_decoder(part, result); });
  return result;
}

}  // namespace megalith
