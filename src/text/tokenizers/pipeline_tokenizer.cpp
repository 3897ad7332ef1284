// The tokenizers that a tokenizer.json describes. The files of GPT-2, BERT and MegaMolBART are put
// into that form first.
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "base/json_values.h"
#include "text/tokenizers/token_table.h"
#include "text/tokenizers/tokenizer_conversion.h"
#include "text/tokenizers/tokenizer_export.h"
#include "text/tokenizers/tokenizer_json.h"
#include "text/tokenizers/tokenizer_kinds.h"

namespace megalith {
namespace {

constexpr const char* kEndOfTextToken = "<|endoftext|>";

/// Reads GPT-2's two files as read_json_tables() would read the tokenizer.json made of them.
ModelTables read_gpt2_files(const TokenizerFiles& files, Json& rest) {
  ModelTables tables =
      read_gpt2_tables(required_file(files, kVocabFile), required_file(files, kMergesFile));
  rest = byte_level_json(/*prefixes_space=*/false);
  if (const auto id = tables.tokens.find(kEndOfTextToken)) {
    rest["added_tokens"].push_back(special_token_entry(kEndOfTextToken, *id));
  }
  return tables;
}

bool is_word_piece(const TokenizerFiles& files) {
  return files.type == kUncasedType || files.type == kCasedType;
}

/// The text of the tokenizer.json that the files have, or stand for.
std::string json_text(const TokenizerFiles& files) {
  if (files.type == kHuggingFaceType) return required_file(files, kJsonFile);
  if (files.type == kGpt2Type) {
    Json document;
    const ModelTables tables = read_gpt2_files(files, document);
    document["model"] = to_json_model(tables.tokens, tables.merges);
    return to_json_line(document);
  }
  const std::string& lines = required_file(files, kWordListFile);
  std::vector<std::string> appended = extra_tokens(files);
  if (files.type == kSmilesType) return to_json_line(smiles_json(lines, appended));
  appended.insert(appended.begin(), {"[BOS]", "[EOS]"});
  const bool lowercase = files.type == kUncasedType;
  return to_json_line(
      bert_json(lines, {.strip_accents = lowercase, .lowercase = lowercase}, appended));
}

/// Everything but the long lists goes to `rest`.
ModelTables read_tables(const TokenizerFiles& files, Json& rest) {
  if (files.type == kGpt2Type) return read_gpt2_files(files, rest);
  if (files.type == kHuggingFaceType)
    return read_json_tables(required_file(files, kJsonFile), rest);
  return read_json_tables(json_text(files), rest);
}

/// tokenizer_config.json, with the special tokens that older folders keep in a file of their own.
Json read_config(const TokenizerFiles& files) {
  if (files.type == kSmilesType) return smiles_config();
  if (is_word_piece(files)) return {{"bos_token", "[BOS]"}, {"eos_token", "[EOS]"}};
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
    by_id[whole_number(parse_json(id, "a key of added_tokens_decoder"))] = token;
  }
  for (const auto& [id, token] : by_id) add(token);
  for (const char* role : {"bos", "eos", "unk", "sep", "pad", "cls", "mask"}) {
    add(config.value(fmt::format("{}_token", role), Json()));
  }
  for (const char* list : {"additional_special_tokens", "extra_special_tokens"}) {
    for (const Json& token : config.value(list, Json())) add(token);
  }
}

/// The special tokens that the config names, or else the first of the usual ones that exists. The
/// configs of BERT and BART rely on their classes' defaults.
TokenRoles read_roles(const Json& config, const Json& added_tokens, const TokenTable& tokens) {
  std::set<std::string> added;
  for (const Json& entry : added_tokens) added.insert(token_name(entry));
  const auto find = [&](const char* role,
                        std::initializer_list<const char*> usual) -> std::optional<int32_t> {
    if (config.contains(role)) {
      return config[role].is_null() ? std::nullopt : tokens.find(token_name(config[role]));
    }
    for (const char* name : usual) {
      if (added.contains(name)) return tokens.find(name);
    }
    return std::nullopt;
  };
  const bool is_like_bart = added.contains("<mask>");
  return {.pad = find("pad_token", {"[PAD]", "<pad>"}),
          .cls = find("cls_token", {"[CLS]", is_like_bart ? "<s>" : ""}),
          .sep = find("sep_token", {"[SEP]", is_like_bart ? "</s>" : ""}),
          .mask = find("mask_token", {"[MASK]", "<mask>"}),
          .bos = find("bos_token", {"<|begin_of_text|>", kEndOfTextToken, "<s>"}),
          .eos = find("eos_token", {kEndOfTextToken, "<|end_of_text|>", "</s>"})};
}

class PipelineTokenizer : public Tokenizer {
 public:
  explicit PipelineTokenizer(TokenizerFiles source) : Tokenizer(std::move(source)) {
    const Json config = read_config(files());
    Json document;
    ModelTables tables = read_tables(files(), document);
    check_tokenizer_schema(document);
    add_config_tokens(config, document["added_tokens"]);
    parts_ = read_tokenizer_json(document, std::move(tables));
    if (config.value("split_special_tokens", false)) special_names_ = SpecialNames::kText;
    roles_ = read_roles(config, document["added_tokens"], tokens());
    for (const Json& entry : document["added_tokens"]) {
      const std::string name = token_name(entry);
      if (!entry.value("special", false) || name.empty()) continue;
      special_tokens_.push_back(
          {name, *tokens().find(name), entry.value("lstrip", false), entry.value("rstrip", false)});
    }
    // Like transformers, which leaves the text of BPE as it is.
    clean_up_spaces_ = config.value("clean_up_tokenization_spaces", Json()) == true &&
                       !std::holds_alternative<BpeModel>(parts_.pipeline.model);
    set_vocabulary({
        .size = tokens().size(),
        .fingerprint = tokens().fingerprint(),
        .eod = is_word_piece(files()) ? std::nullopt : roles_.eos,
        .bos = roles_.bos,
        .unknown = parts_.unknown,
        .prefix_ids = parts_.prefix_ids,
        .suffix_ids = parts_.suffix_ids,
    });
  }

  std::unique_ptr<TextEncoder> make_encoder() const override {
    return parts_.pipeline.make_encoder(special_names_);
  }

  std::unique_ptr<TextEncoder> make_plain_encoder() const override {
    return parts_.pipeline.make_encoder(SpecialNames::kText);
  }

  bool has_token(int32_t id) const override { return !tokens().token(id).empty(); }

  TokenRoles roles() const override {
    TokenRoles roles = roles_;
    roles.sentinels = find_sentinels(tokens());
    roles.continues_word = word_continuations();
    return roles;
  }

  std::vector<SpecialToken> special_tokens() const override { return special_tokens_; }

  FileContents hugging_face_files() const override {
    FileContents contents = files().contents;
    // A list of words alone would be taken for BERT's, without what was appended to it.
    for (const char* name : {kSpecialTokensFile, kExtraIdsFile, kWordListFile})
      contents.erase(name);
    contents[kJsonFile] = json_text(files());
    Json config = read_config(files());
    config["clean_up_tokenization_spaces"] = clean_up_spaces_;
    const bool has_token_types = parts_.decodes_word_pieces && !prefix_ids().empty();
    if (parts_.decodes_word_pieces && unknown())
      config.emplace("unk_token", tokens().token(*unknown()));
    contents[kConfigFile] = exported_config(config, tokens(), roles_, has_token_types);
    return contents;
  }

 protected:
  std::string decode_bytes(std::span<const int32_t> ids) const override {
    return clean_up_spaces_ ? clean_up_tokenization(parts_.decode(ids)) : parts_.decode(ids);
  }

 private:
  const TokenTable& tokens() const { return parts_.pipeline.tokens; }

  std::vector<bool> word_continuations() const {
    const auto* pieces = std::get_if<WordPieceModel>(&parts_.pipeline.model);
    if (pieces == nullptr) {
      return find_word_continuations(size(), [&](int32_t id) {
        return parts_.pipeline.is_byte_level()
                   ? tokens().decode_byte_level({&id, 1}, parts_.first_added_id)
                   : tokens().decode_metaspace({&id, 1}, false);
      });
    }
    std::vector<bool> continues(size());
    for (int64_t id = 0; id < size(); ++id) {
      continues[id] = !pieces->prefix.empty() && tokens().token(id).starts_with(pieces->prefix);
    }
    return continues;
  }

  TokenizerJson parts_;
  TokenRoles roles_;
  std::vector<SpecialToken> special_tokens_;
  SpecialNames special_names_ = SpecialNames::kTokens;
  bool clean_up_spaces_ = false;
};

}  // namespace

std::unique_ptr<Tokenizer> make_pipeline_tokenizer(TokenizerFiles files) {
  return checking_json([&] { return std::make_unique<PipelineTokenizer>(std::move(files)); });
}

}  // namespace megalith
