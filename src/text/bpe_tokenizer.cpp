// The tokenizers that a tokenizer.json describes. GPT-2's two files are put into that form first.
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "text/tokenizer_json.h"
#include "text/tokenizer_kinds.h"

namespace megalith {
namespace {

constexpr const char* kEndOfText = "<|endoftext|>";

/// Reads GPT-2's two files as read_json_tables() would read the tokenizer.json made of them.
BpeTables read_gpt2_files(const TokenizerFiles& files, Json& rest) {
  BpeTables tables =
      read_gpt2_tables(required_file(files, kVocabFile), required_file(files, kMergesFile));
  const Json byte_level = {{"type", "ByteLevel"},
                           {"add_prefix_space", false},
                           {"trim_offsets", true},
                           {"use_regex", true}};
  rest = {{"version", "1.0"},
          {"added_tokens", Json::array()},
          {"pre_tokenizer", byte_level},
          {"decoder", byte_level},
          {"model", Json::object()}};
  if (const auto id = tables.tokens.find(kEndOfText)) {
    rest["added_tokens"].push_back(special_token_entry(kEndOfText, *id));
  }
  return tables;
}

std::string gpt2_tokenizer_json(const TokenizerFiles& files) {
  Json document;
  const BpeTables tables = read_gpt2_files(files, document);
  document["model"] = to_json_model(tables.tokens, tables.merges);
  return to_json_line(document);
}

/// tokenizer_config.json, with the special tokens that older folders keep in a file of their own.
Json read_config(const TokenizerFiles& files) {
  Json config = optional_json(files, kConfigFile);
  if (!config.contains("added_tokens_decoder")) {
    config.update(optional_json(files, kSpecialTokensFile));
  }
  return config;
}

/// The config writes a token as a string or as an object.
std::string token_name(const Json& token) {
  return token.is_object() ? token.at("content") : token;
}

/// Like transformers, adds the tokens that only the config knows.
void add_config_tokens(const Json& config, Json& added_tokens) {
  std::set<std::string> known;
  for (const Json& entry : added_tokens) known.insert(token_name(entry));
  const auto add = [&](const Json& token) {
    if (token.is_null() || !known.insert(token_name(token)).second) return;
    added_tokens.push_back(token.is_object() ? token : Json{{"content", token}, {"special", true}});
  };
  std::map<int64_t, Json> by_id;
  for (const auto& [id, token] : config.value("added_tokens_decoder", Json::object_t())) {
    by_id[Json::parse(id)] = token;
  }
  for (const auto& [id, token] : by_id) add(token);
  for (const char* role : {"bos", "eos", "unk", "sep", "pad", "cls", "mask"}) {
    add(config.value(fmt::format("{}_token", role), Json()));
  }
  for (const char* list : {"additional_special_tokens", "extra_special_tokens"}) {
    for (const Json& token : config.value(list, Json())) add(token);
  }
}

class BpeTokenizer : public Tokenizer {
 public:
  explicit BpeTokenizer(TokenizerFiles source) : Tokenizer(std::move(source)) {
    const Json config = read_config(files());
    Json document;
    BpeTables tables = files().type == kGpt2Type
                           ? read_gpt2_files(files(), document)
                           : read_json_tables(required_file(files(), kJsonFile), document);
    add_config_tokens(config, document["added_tokens"]);
    parts_ = read_tokenizer_json(document, std::move(tables),
                                 config.value("split_special_tokens", false));
    set_vocabulary({
        .size = tokens().size(),
        .fingerprint = tokens().fingerprint(),
        .eod = find_role(config, "eos_token", {kEndOfText, "<|end_of_text|>", "</s>"}),
        .bos = find_role(config, "bos_token", {"<|begin_of_text|>", kEndOfText, "<s>"}),
        .begin_marks = parts_.begin_marks,
        .end_marks = parts_.end_marks,
    });
  }

  std::unique_ptr<TextEncoder> make_encoder() const override {
    return parts_.pipeline.make_encoder();
  }

  bool has_token(int32_t id) const override { return !tokens().token(id).empty(); }

  FileContents hugging_face_files() const override {
    FileContents contents = files().contents;
    if (files().type == kGpt2Type) contents[kJsonFile] = gpt2_tokenizer_json(files());
    contents.erase(kSpecialTokensFile);
    contents[kConfigFile] =
        exported_config(read_config(files()), tokens().token(bos().value_or(-1)),
                        tokens().token(eod().value_or(-1)));
    return contents;
  }

 protected:
  std::string decode_bytes(std::span<const int32_t> ids) const override {
    return parts_.pipeline.model.byte_level ? tokens().decode_byte_level(ids, parts_.first_added_id)
                                            : tokens().decode_metaspace(ids, parts_.prefixes_space);
  }

 private:
  const TokenTable& tokens() const { return parts_.pipeline.model.tokens; }

  /// The token that the config names for a role or, if it is silent, the first of the usual ones.
  std::optional<int32_t> find_role(const Json& config, const char* role,
                                   std::initializer_list<std::string_view> usual) const {
    if (config.contains(role)) {
      return config[role].is_null() ? std::nullopt : tokens().find(token_name(config[role]));
    }
    for (const std::string_view name : usual) {
      if (const auto id = tokens().find(name)) return id;
    }
    return std::nullopt;
  }

  TokenizerJson parts_;
};

}  // namespace

std::unique_ptr<Tokenizer> make_bpe_tokenizer(TokenizerFiles files) {
  try {
    return std::make_unique<BpeTokenizer>(std::move(files));
  } catch (const Json::exception& error) {
    const std::string_view reason = error.what();
    refuse("this JSON does not describe a tokenizer: {}", reason.substr(reason.find(' ') + 1));
  }
}

}  // namespace megalith
