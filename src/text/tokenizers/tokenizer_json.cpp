#include "text/tokenizers/tokenizer_json.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json_values.h"
#include "text/tokenizers/character_map.h"
#include "text/tokenizers/split_patterns.h"

namespace megalith {
namespace {

using Behavior = SplitStep::Behavior;

std::string_view text_of(const Json& value) { return value.get_ref<const std::string&>(); }

bool has(const Json& object, const char* key) {
  return object.contains(key) && !object.at(key).is_null();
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
          .size = tables.tokens.size(),
          .byte_fallback = part.value("byte_fallback", false),
          .ignore_merges = part.value("ignore_merges", false),
          .fuse_unknown = part.value("fuse_unk", false),
          .unknown = unknown,
          .needs_unknown = has(part, "unk_token")};
}

void read_model(const Json& part, ModelTables tables, TokenizerJson& result) {
  auto& model = result.pipeline.model;
  result.unknown = read_unknown(part, tables.tokens);
  result.first_added_id = tables.tokens.size();
  if (part.at("type") == "Unigram") {
    model = UnigramModel{tables.scores, result.unknown, part.value("byte_fallback", false)};
  } else if (part.at("type") == "WordPiece") {
    if (!result.unknown) refuse("the WordPiece vocabulary lacks its token for unknown words");
    model = WordPieceModel{tables.tokens.size(), *result.unknown,
                           part.value("continuing_subword_prefix", "##"),
                           whole_number(part.value("max_input_chars_per_word", Json(100)))};
  } else {
    model = read_bpe(part, tables, result.unknown);
  }
  result.pipeline.tokens = std::move(tables.tokens);
}

Pattern read_pattern(const Json& pattern) {
  if (pattern.contains("Regex")) return words_matching(text_of(pattern.at("Regex")));
  return Pattern(escape_pattern(text_of(pattern.at("String"))));
}

/// A key whose value is one character.
std::string read_character(const Json& part, const char* key) {
  const std::string_view text = text_of(part.at(key));
  if (text.empty() || first_character(text) != text) refuse_part(key, part.at(key));
  return std::string(text);
}

std::string read_replacement(const Json& text) {
  if (std::ssize(text_of(text)) > kMaxReplacementBytes) {
    refuse("a normalizer or decoder inserts a text of more than {} bytes", kMaxReplacementBytes);
  }
  return text;
}

Normalizer read_replace(const Json& part) {
  const Json& pattern = part.at("pattern");
  const std::string content = read_replacement(part.at("content"));
  if (pattern.contains("Regex")) return replacing(read_pattern(pattern), content);
  return replacing(pattern.at("String").get<std::string>(), content);
}

BertNormalizer read_bert_normalizer(const Json& part) {
  const bool lowercase = part.value("lowercase", true);
  return {
      .clean_text = part.value("clean_text", true),
      .handle_chinese_chars = part.value("handle_chinese_chars", true),
      .strip_accents = has(part, "strip_accents") ? part.at("strip_accents") == true : lowercase,
      .lowercase = lowercase};
}

Normalizer read_precompiled(const Json& part) {
  const CharacterMap map(from_base64(text_of(part.at("precompiled_charsmap"))));
  // `tokenizers` does not notice when these rules remove the first character.
  return {map, [map](std::string_view text, size_t length) {
            return length == 0 ? 0 : std::max<size_t>(map(text.substr(0, length)).size(), 1);
          }};
}

Normalizer read_normalizer(const Json& part) {
  using enum UnicodeForm;
  const std::map<std::string, UnicodeForm> forms = {
      {"NFC", kNfc}, {"NFD", kNfd}, {"NFKC", kNfkc}, {"NFKD", kNfkd}};
  const std::string type = part.at("type");
  if (type == "Prepend") return prepending(read_replacement(part.at("prepend")));
  if (type == "Replace") return read_replace(part);
  if (type == "Strip") return stripping(part.at("strip_left"), part.at("strip_right"));
  if (type == "Lowercase") return {to_lower_case};
  if (type == "StripAccents") return {without_marks};
  if (type == "BertNormalizer") return {read_bert_normalizer(part)};
  if (type == "Precompiled") return read_precompiled(part);
  return unicode_normalizer(forms.at(type));
}

Behavior read_behavior(const Json& part) {
  const std::string behavior = part.value("behavior", "Isolated");
  if (behavior == "Isolated") return Behavior::kIsolated;
  if (behavior == "Removed") return Behavior::kRemoved;
  if (behavior == "MergedWithPrevious") return Behavior::kMergedWithPrevious;
  if (behavior == "MergedWithNext") return Behavior::kMergedWithNext;
  if (behavior == "Contiguous") return Behavior::kContiguous;
  refuse_part("Split behavior", behavior);
}

SplitStep read_split(const Json& part) {
  const Json& type = part.at("type");
  if (type == "Split") {
    return {read_pattern(part.at("pattern")), read_behavior(part), part.value("invert", false)};
  }
  if (type == "Punctuation") return {punctuation_character(), read_behavior(part)};
  if (type == "Digits") {
    return {part.value("individual_digits", false) ? single_digit() : digit_run()};
  }
  if (type == "CharDelimiterSplit") {
    return {Pattern(escape_pattern(read_character(part, "delimiter"))), Behavior::kRemoved};
  }
  if (type == "WhitespaceSplit") return {space_run(), Behavior::kRemoved};
  return {type == "Whitespace" ? word_or_symbols() : bert_word(), Behavior::kRemoved, true};
}

/// Of the pre-tokenizer, or the decoder, Metaspace.
SpaceStep::Prefix read_metaspace_prefix(const Json& part) {
  using enum SpaceStep::Prefix;
  const Json& replacement = part.at("replacement");
  if (text_of(replacement) != kMetaspace) refuse_part("Metaspace replacement", replacement);
  if (has(part, "add_prefix_space") && !part.at("add_prefix_space").get<bool>()) return kNever;
  const std::string scheme = part.value("prepend_scheme", "always");
  if (scheme == "always") return kEveryWord;
  if (scheme == "first") return kFirstWord;
  if (scheme == "never") return kNever;
  refuse_part("prepend_scheme", scheme);
}

void read_metaspace(const Json& part, TokenizerJson& result) {
  const SpaceStep::Prefix prefix = read_metaspace_prefix(part);
  result.prefixes_space |= prefix != SpaceStep::Prefix::kNever;
  result.pipeline.steps.emplace_back(SpaceStep{std::string(kMetaspace), prefix});
  if (part.value("split", true)) result.pipeline.steps.emplace_back(SplitStep{metaspace_word()});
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

void read_added_token(const Json& entry, TokenizerJson& result) {
  TextPipeline& pipeline = result.pipeline;
  const std::string content = entry.at("content");
  if (entry.value("single_word", false)) refuse_part("single_word token", content);
  const int32_t id = pipeline.tokens.find_or_append(content);
  if (entry.value("id", Json(id)) != id) {
    refuse("the added token '{}' claims id {}, but its place in the vocabulary is {}", content,
           to_json_line(entry.at("id")), id);
  }
  const bool is_special = entry.value("special", false);
  const AddedTokens::Token token{id, is_special, entry.value("lstrip", false),
                                 entry.value("rstrip", false)};
  if (entry.value("normalized", !is_special)) {
    const std::string text = pipeline.normalize(content);
    pipeline.normalized_tokens.add(text, token);
    if (!text.empty() && text != content) result.normalized_texts[id] = text;
  } else {
    pipeline.raw_tokens.add(content, token);
  }
}

void read_post_processor(const Json& part, TokenizerJson& result) {
  const auto checked_id = [&](const std::string& name, const Json& number) {
    const int64_t id = whole_number(number);
    if (result.pipeline.tokens.token(id).empty()) {
      refuse("the post-processor adds '{}' as id {}, which is not in the vocabulary", name, id);
    }
    return static_cast<int32_t>(id);
  };
  const Json& type = part.at("type");
  if (type == "ByteLevel") return;  // It only moves offsets.
  if (!result.prefix_ids.empty() || !result.suffix_ids.empty()) {
    refuse_part("second post-processor that adds tokens", type);
  }
  if (type == "BertProcessing" || type == "RobertaProcessing") {
    result.prefix_ids.push_back(checked_id(part.at("cls").at(0), part.at("cls").at(1)));
    return result.suffix_ids.push_back(checked_id(part.at("sep").at(0), part.at("sep").at(1)));
  }
  std::vector<int32_t>* side = &result.prefix_ids;
  for (const Json& item : part.at("single")) {
    if (item.contains("Sequence")) {
      if (side == &result.suffix_ids || item.at("Sequence").value("id", "A") != "A") {
        refuse_part("template", part.at("single"));
      }
      side = &result.suffix_ids;
      continue;
    }
    const std::string name = item.at("SpecialToken").at("id");
    for (const Json& id : part.at("special_tokens").at(name).at("ids")) {
      side->push_back(checked_id(name, id));
    }
  }
  if (side != &result.suffix_ids) refuse_part("template", part.at("single"));
}

Decoder read_decoder(const Json& part) {
  const Json& type = part.at("type");
  if (type == "ByteLevel") return decode_byte_level;
  if (type == "ByteFallback") return decode_fallback_bytes;
  if (type == "Fuse") return fuse_tokens;
  if (type == "Replace") return rewriting_decoder(read_replace(part));
  if (type == "Strip") {
    return strip_decoder(read_character(part, "content"), whole_number(part.at("start")),
                         whole_number(part.at("stop")));
  }
  if (type == "Metaspace") {
    return metaspace_decoder(read_metaspace_prefix(part) != SpaceStep::Prefix::kNever);
  }
  return word_piece_decoder(part.value("prefix", "##"), part.value("cleanup", true));
}

/// For a file that names none: the steps that undo the encoder's.
void infer_decoders(TokenizerJson& result) {
  if (const auto* pieces = std::get_if<WordPieceModel>(&result.pipeline.model)) {
    result.decoders = {word_piece_decoder(pieces->prefix, false)};
    result.decodes_word_pieces = true;
  } else if (result.pipeline.is_byte_level()) {
    result.decoders = {decode_byte_level};
    result.decodes_bytes = true;
  } else {
    result.decoders = {metaspace_decoder(false), decode_fallback_bytes, fuse_tokens,
                       strip_decoder(" ", result.prefixes_space ? 1 : 0, 0)};
  }
}

int64_t total_bytes(const std::vector<std::string>& texts) {
  int64_t total = 0;
  for (const std::string& text : texts) total += std::ssize(text);
  return total;
}

}  // namespace

std::string TokenizerJson::decode(std::span<const int32_t> ids) const {
  std::vector<std::string> tokens;
  tokens.reserve(ids.size());
  for (const int32_t id : ids) {
    const auto normalized = normalized_texts.find(id);
    const std::string_view token =
        normalized != normalized_texts.end() ? normalized->second : pipeline.tokens.token(id);
    if (token.empty()) {
      tokens.emplace_back(kReplacementCharacter);
    } else {
      // An added token is plain text, even among GPT-2's characters for bytes.
      tokens.emplace_back(decodes_bytes && id >= first_added_id ? bytes_to_unicode(token) : token);
    }
  }
  const int64_t max_bytes = kMaxTextGrowth * total_bytes(tokens) + kMaxReplacementBytes;
  for (const Decoder& decoder : decoders) {
    decoder(tokens);
    if (total_bytes(tokens) <= max_bytes) continue;
    refuse("the tokenizer's decoders make this text more than {} times as long", kMaxTextGrowth);
  }
  fuse_tokens(tokens);
  return std::move(tokens[0]);
}

TokenizerJson read_tokenizer_json(const Json& document, ModelTables tables) {
  TokenizerJson result;
  read_model(document.at("model"), std::move(tables), result);
  for_each_part(document, "normalizer", [&](const Json& part) {
    result.pipeline.normalizers.push_back(read_normalizer(part));
    result.prefixes_space |= part.at("type") == "Prepend";
  });
  for_each_part(document, "pre_tokenizer",
                [&](const Json& part) { read_pre_tokenizer(part, result); });
  result.pipeline.split_at_spaces_if_exact();
  for (const Json& entry : document.value("added_tokens", Json::array())) {
    read_added_token(entry, result);
  }
  for_each_part(document, "post_processor",
                [&](const Json& part) { read_post_processor(part, result); });
  for_each_part(document, "decoder", [&](const Json& part) {
    result.decoders.push_back(read_decoder(part));
    result.decodes_word_pieces |= part.at("type") == "WordPiece";
    result.decodes_bytes |= part.at("type") == "ByteLevel";
  });
  if (!has(document, "decoder")) infer_decoders(result);
  return result;
}

}  // namespace megalith
