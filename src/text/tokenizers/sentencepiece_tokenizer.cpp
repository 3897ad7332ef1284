// Megatron's three uses of a SentencePiece model. GPTSentencePieceTokenizer adds nothing, and
// Llama2Tokenizer the BOS token. SentencePieceTokenizer appends special tokens to the vocabulary,
// and is the only one that recognises special tokens in a text.
#include <sentencepiece_processor.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/tokenizers/chat_templates.h"
#include "text/tokenizers/sentencepiece_model.h"
#include "text/tokenizers/text_pipeline.h"
#include "text/tokenizers/token_table.h"
#include "text/tokenizers/tokenizer_export.h"
#include "text/tokenizers/tokenizer_kinds.h"

namespace megalith {
namespace {

using sentencepiece::SentencePieceProcessor;

class LibraryEncoder : public TextEncoder {
 public:
  LibraryEncoder(const SentencePieceProcessor& library, const AddedTokens& special_tokens,
                 SpecialNames names)
      : library_(library), special_tokens_(special_tokens), names_(names) {}

  void append_ids(std::string_view text, std::vector<int32_t>& ids) override {
    const auto encode_plain = [&](std::string_view plain) {
      const auto status = library_.Encode(plain, &plain_ids_);
      if (!status.ok()) refuse("SentencePiece cannot encode this text: {}", status.message());
      ids.insert(ids.end(), plain_ids_.begin(), plain_ids_.end());
    };
    count_specials(special_tokens_.split(text, names_, ids, encode_plain));
  }

 private:
  const SentencePieceProcessor& library_;
  const AddedTokens& special_tokens_;
  SpecialNames names_;
  std::vector<int32_t> plain_ids_;
};

/// For a model like Llama's, our BPE gives the library's ids many times faster.
std::optional<TextPipeline> equivalent_pipeline(const SentencePieceModel& model,
                                                const AddedTokens& special_tokens) {
  using enum SentencePieceModel::PieceType;
  if (model.algorithm != SentencePieceModel::Algorithm::kBpe || !model.character_map.empty() ||
      model.removes_extra_spaces || !model.has_usual_spaces || model.has_pieces_of(kUserDefined) ||
      model.has_pieces_of(kUnused)) {
    return std::nullopt;
  }
  TextPipeline pipeline{.tokens = model.tokens,
                        .raw_tokens = special_tokens,
                        .model = BpeModel{.merges = MergeTable(model.merges()),
                                          .size = model.tokens.size(),
                                          .byte_fallback = model.byte_fallback,
                                          .fuse_unknown = true,
                                          .unknown = model.unknown}};
  const std::string space(kMetaspace);
  if (model.prefixes_space) pipeline.normalizers.push_back(prepending(space));
  pipeline.normalizers.push_back(replacing(" ", space));
  pipeline.split_at_spaces_if_exact();
  return pipeline;
}

/// The library reports most damage by a status, but its trie throws.
void load_into(sentencepiece::SentencePieceProcessor& library, std::string_view model) {
  std::string problem;
  try {
    const auto status = library.LoadFromSerializedProto({model.data(), model.size()});
    if (status.ok()) return;
    problem = status.message();
  } catch (const std::exception& error) {
    problem = error.what();
  }
  refuse("SentencePiece cannot load it: {}", problem);
}

class SentencePieceTokenizer : public Tokenizer {
 public:
  explicit SentencePieceTokenizer(TokenizerFiles source)
      : Tokenizer(std::move(source)),
        model_(required_file(files(), kModelFile)),
        tokens_(model_.tokens) {
    load_into(library_, required_file(files(), kModelFile));
    Vocabulary vocabulary =
        files().type == kSentencePieceType ? add_megatron_tokens() : use_own_tokens();
    vocabulary.unknown = model_.unknown;
    vocabulary.size = tokens_.size();
    vocabulary.fingerprint = tokens_.fingerprint();
    set_vocabulary(std::move(vocabulary));
    pipeline_ = equivalent_pipeline(model_, recognised_);
  }

  std::unique_ptr<TextEncoder> make_encoder() const override {
    return encoder_with(SpecialNames::kTokens);
  }

  std::unique_ptr<TextEncoder> make_plain_encoder() const override {
    return encoder_with(SpecialNames::kText);
  }

  std::vector<SpecialToken> special_tokens() const override {
    std::vector<SpecialToken> tokens;
    tokens.reserve(special_tokens_.size());
    for (const auto& [id, name] : special_tokens_) tokens.push_back({name, id});
    return tokens;
  }

  TokenRoles roles() const override {
    TokenRoles roles = roles_;
    roles.sentinels = find_sentinels(tokens_);
    roles.continues_word = find_word_continuations(
        size(), [&](int32_t id) { return tokens_.decode_metaspace({&id, 1}, false); });
    return roles;
  }

  FileContents hugging_face_files() const override {
    // A chat template can write a special token only by its name.
    const bool reads_names =
        files().type == kSentencePieceType || !chat_templates_of(files()).empty();
    Json config = {{kExportedTypeKey, files().type},
                   {"clean_up_tokenization_spaces", false},
                   {"split_special_tokens", !reads_names}};
    if (const size_t count = extra_tokens(files()).size(); count > 0) config["extra_ids"] = count;
    TokenRoles named = roles_;
    named.eos = eod();
    const auto bos_id = prefix_ids().empty() ? std::nullopt : bos();
    return {{kModelFile, required_file(files(), kModelFile)},
            {kJsonFile, to_tokenizer_json(model_, special_tokens_, bos_id)},
            {kConfigFile, exported_config(config, tokens_, named)}};
  }

 protected:
  std::string decode_bytes(std::span<const int32_t> ids) const override {
    return tokens_.decode_metaspace(ids, model_.prefixes_space);
  }

 private:
  std::unique_ptr<TextEncoder> encoder_with(SpecialNames names) const {
    if (pipeline_) return pipeline_->make_encoder(names);
    return std::make_unique<LibraryEncoder>(library_, recognised_, names);
  }

  Vocabulary use_own_tokens() {
    const auto own = [&](int32_t id) -> std::optional<int32_t> {
      if (id < 0) return std::nullopt;
      special_tokens_[id] = tokens_.token(id);
      return id;
    };
    const auto named = [&](const char* name, const char* other_name) {
      return own(tokens_.find(name).value_or(tokens_.find(other_name).value_or(-1)));
    };
    own(library_.unk_id());
    roles_ = {.pad = own(library_.pad_id()),
              .bos = own(library_.bos_id()),
              .eos = own(library_.eos_id())};
    roles_.mask = named("[MASK]", "<mask>");
    if (roles_.mask) {
      roles_.cls = named("[CLS]", "<cls>");
      roles_.sep = named("[SEP]", "<sep>");
    }
    Vocabulary vocabulary{.eod = roles_.eos, .bos = roles_.bos};
    if (files().type == kLlama2Type) {
      if (!vocabulary.bos) {
        refuse("the model has no BOS token for {} to add; use {}", kLlama2Type,
               kGptSentencePieceType);
      }
      vocabulary.prefix_ids = {*vocabulary.bos};
    }
    return vocabulary;
  }

  Vocabulary add_megatron_tokens() {
    const auto add = [&](std::string_view name, int32_t own_id = -1) {
      const int32_t id = own_id >= 0 ? own_id : tokens_.find_or_append(name);
      recognised_.add(special_tokens_[id] = tokens_.token(id), {.id = id});
      return id;
    };
    Vocabulary vocabulary;
    roles_.cls = add("<CLS>");
    roles_.sep = add("<SEP>");
    vocabulary.eod = add("<EOD>");
    roles_.mask = add("<MASK>");
    roles_.pad = add("<PAD>", library_.pad_id());
    roles_.bos = vocabulary.bos = add("<BOS>", library_.bos_id());
    roles_.eos = add("<EOS>", library_.eos_id());
    for (const std::string& sentinel : extra_tokens(files())) add(sentinel);
    return vocabulary;
  }

  SentencePieceModel model_;
  TokenTable tokens_;  // The model's, and those that the type appends.
  std::map<int32_t, std::string> special_tokens_;
  TokenRoles roles_;
  AddedTokens recognised_;
  SentencePieceProcessor library_;
  std::optional<TextPipeline> pipeline_;
};

}  // namespace

std::unique_ptr<Tokenizer> make_sentencepiece_tokenizer(TokenizerFiles files) {
  return std::make_unique<SentencePieceTokenizer>(std::move(files));
}

}  // namespace megalith
