#include "text/tokenizers/tokenizer_conversion.h"

#include <nlohmann/json.hpp>
#include <vector>

#include "base/error.h"
#include "text/tokenizers/model_tables.h"
#include "text/tokenizers/token_table.h"
#include "text/tokenizers/tokenizer_export.h"
#include "text/utf8.h"

namespace megalith {
namespace {

int32_t required_id(const Json& vocabulary, const std::string& token) {
  if (!vocabulary.contains(token)) refuse("the vocabulary lacks the token {}", token);
  return vocabulary.at(token);
}

}  // namespace

Json word_list_json(std::string_view lines, std::span<const std::string> specials,
                    std::span<const std::string> appended) {
  if (!is_utf8(lines)) refuse("the vocabulary is not UTF-8 text");
  Json vocabulary = Json::object();
  int32_t size = 0;
  const std::string text = replace_all(replace_all(trim_end(lines), "\r\n", "\n"), "\r", "\n");
  for (std::string_view rest = text; !rest.empty(); ++size) {
    const std::string_view token = trim_end(take_line(rest));
    if (!token.empty()) vocabulary[std::string(token)] = size;
  }
  Json added = Json::array();
  for (const std::string& token : specials) {
    added.push_back(special_token_entry(token, required_id(vocabulary, token)));
  }
  for (const std::string& token : appended) {
    if (!vocabulary.contains(token)) vocabulary[token] = size++;
    added.push_back(special_token_entry(token, vocabulary[token]));
  }
  Json document = {{"version", "1.0"}, {"added_tokens", added}};
  document["model"] = {{"type", "WordPiece"},
                       {"unk_token", specials[0]},
                       {"continuing_subword_prefix", "##"},
                       {"max_input_chars_per_word", 100}};
  document["model"]["vocab"] = std::move(vocabulary);
  return document;
}

Json bert_json(std::string_view lines, const BertNormalizer& normalizer,
               std::span<const std::string> appended) {
  const std::vector<std::string> specials = {"[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]"};
  Json document = word_list_json(lines, specials, appended);
  document["normalizer"] = {{"type", "BertNormalizer"},
                            {"clean_text", normalizer.clean_text},
                            {"handle_chinese_chars", normalizer.handle_chinese_chars},
                            {"strip_accents", normalizer.strip_accents},
                            {"lowercase", normalizer.lowercase}};
  document["pre_tokenizer"] = {{"type", "BertPreTokenizer"}};
  document["decoder"] = {{"type", "WordPiece"}, {"prefix", "##"}, {"cleanup", true}};
  return document;
}

Json bert_json_with_template(std::string_view lines, const BertNormalizer& normalizer) {
  Json document = bert_json(lines, normalizer, {});
  const Json& vocabulary = document["model"]["vocab"];
  set_post_processor(document, {.begin = {required_id(vocabulary, "[CLS]")},
                                .end = {required_id(vocabulary, "[SEP]")}});
  return document;
}

Json byte_level_json(bool prefixes_space) {
  const Json byte_level = {{"type", "ByteLevel"},
                           {"add_prefix_space", prefixes_space},
                           {"trim_offsets", true},
                           {"use_regex", true}};
  return {{"version", "1.0"},
          {"added_tokens", Json::array()},
          {"pre_tokenizer", byte_level},
          {"decoder", byte_level},
          {"model", {{"type", "BPE"}}}};
}

Json roberta_json(const std::string& vocabulary, std::string_view merges, bool prefixes_space) {
  const ModelTables tables = read_gpt2_tables(vocabulary, merges);
  Json document = byte_level_json(prefixes_space);
  document["model"] = to_json_model(tables.tokens, tables.merges);
  const auto id_of = [&](const char* token) {
    return required_id(document["model"]["vocab"], token);
  };
  for (const char* token : {"<s>", "<pad>", "</s>", "<unk>", "<mask>"}) {
    document["added_tokens"].push_back(special_token_entry(token, id_of(token)));
  }
  document["added_tokens"].back()["lstrip"] = true;  // A mask stands for a word with its space.
  document["post_processor"] = {{"type", "RobertaProcessing"},
                                {"cls", Json::array({"<s>", id_of("<s>")})},
                                {"sep", Json::array({"</s>", id_of("</s>")})},
                                {"trim_offsets", true},
                                {"add_prefix_space", prefixes_space}};
  return document;
}

Json t5_json(const SentencePieceModel& model, int64_t sentinels) {
  const auto end = model.tokens.find("</s>");
  if (model.algorithm != SentencePieceModel::Algorithm::kUnigram || !end) {
    refuse("T5's SentencePiece model must be a unigram model with the token </s>");
  }
  const Json metaspace = {{"type", "Metaspace"},
                          {"replacement", kMetaspace},
                          {"prepend_scheme", "always"},
                          {"split", true}};
  const Json steps = Json::array({{{"type", "WhitespaceSplit"}}, metaspace});
  Json document = {{"version", "1.0"},
                   {"pre_tokenizer", {{"type", "Sequence"}, {"pretokenizers", steps}}},
                   {"decoder", metaspace}};
  if (!model.character_map.empty()) document["normalizer"] = precompiled_json(model);
  document["model"] = unigram_json(model);
  for (const char* token : {"<pad>", "</s>", "<unk>"}) {
    const auto id = model.tokens.find(token);
    if (id) document["added_tokens"].push_back(special_token_entry(token, *id));
  }
  Json& pieces = document["model"]["vocab"];
  for (int64_t number = sentinels - 1; number >= 0; --number) {
    const std::string token = sentinel_token(number);
    if (model.tokens.find(token)) continue;
    document["added_tokens"].push_back(
        special_token_entry(token, static_cast<int32_t>(pieces.size())));
    pieces.push_back(Json::array({token, 0.0}));
  }
  set_post_processor(document, {.end = {*end}});
  return document;
}

}  // namespace megalith
