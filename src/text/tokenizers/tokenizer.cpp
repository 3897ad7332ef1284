#include "text/tokenizers/tokenizer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"
#include "text/tokenizers/tokenizer_conversion.h"
#include "text/tokenizers/tokenizer_kinds.h"
#include "text/utf8.h"

namespace megalith {
namespace {

/// Runs `load`, and puts `source` before the message of a refusal.
template <class Load>
auto naming(const std::string& source, Load load) {
  try {
    return load();
  } catch (const InputError& error) {
    refuse("{}: {}", source, error.what());
  }
}

bool reads_word_list(const std::string& type) {
  return type == kUncasedType || type == kCasedType || type == kSmilesType;
}

bool reads_sentencepiece(const std::string& type) {
  return type == kGptSentencePieceType || type == kSentencePieceType || type == kLlama2Type;
}

bool takes_extra_ids(const std::string& type) {
  return reads_word_list(type) || type == kSentencePieceType;
}

enum class Use { kNone, kOptional, kNeeded };

/// Megatron's default depends on the model: GPT-2's two files, or BERT's list of words.
std::string implied_type(const TokenizerSettings& settings) {
  const Path extension = settings.vocab_file.extension();
  const bool is_list = extension == ".txt" || (extension != ".json" && settings.merge_file.empty());
  return is_list ? kUncasedType : kGpt2Type;
}

/// Refuses settings that lack a flag of this type, and reports those that it does not read.
/// Returns the flags that name its files, with their values.
std::string check_flags(const TokenizerSettings& settings, const std::string& type) {
  std::vector<std::string> used;
  const auto check = [&](std::string_view flag, const std::string& value, Use use) {
    if (use == Use::kNeeded && value.empty()) refuse("--tokenizer-type {} needs {}", type, flag);
    if (value.empty()) return;
    if (use == Use::kNone) return note("no effect with --tokenizer-type {}: {}", type, flag);
    used.push_back(fmt::format("{} {}", flag, value));
  };
  const auto needed_if = [](bool is_needed) { return is_needed ? Use::kNeeded : Use::kNone; };
  check(
      "--vocab-file", settings.vocab_file,
      type == kSmilesType ? Use::kOptional : needed_if(type == kGpt2Type || reads_word_list(type)));
  check("--merge-file", settings.merge_file, needed_if(type == kGpt2Type));
  check("--tokenizer-model", settings.model,
        needed_if(type == kHuggingFaceType || reads_sentencepiece(type)));
  if (type == kNullType) {
    check("--vocab-size", settings.vocab_size ? std::to_string(*settings.vocab_size) : "",
          Use::kNeeded);
  }
  if (settings.extra_ids > 0 && !takes_extra_ids(type)) {
    check("--vocab-extra-ids", std::to_string(settings.extra_ids), Use::kNone);
  }
  return used.empty() ? type : fmt::format("{}", fmt::join(used, " "));
}

FileContents read_files(const TokenizerSettings& settings, const std::string& type) {
  if (type == kNullType) return {{kVocabSizeFile, std::to_string(*settings.vocab_size)}};
  if (reads_sentencepiece(type)) return {{kModelFile, read_file(settings.model)}};
  if (settings.vocab_file.empty()) return {{kWordListFile, smiles_vocabulary()}};
  const std::string vocabulary = read_text_file(settings.vocab_file);
  if (reads_word_list(type)) return {{kWordListFile, vocabulary}};
  return {{kVocabFile, vocabulary}, {kMergesFile, read_text_file(settings.merge_file)}};
}

std::unique_ptr<Tokenizer> load_type(const TokenizerSettings& settings, const std::string& type) {
  if (type == kHuggingFaceType) return load_named_tokenizer(settings.model);
  TokenizerFiles files{type, read_files(settings, type)};
  if (settings.extra_ids > 0 && takes_extra_ids(type)) {
    files.contents[kExtraIdsFile] = std::to_string(settings.extra_ids);
  }
  return load_tokenizer(std::move(files));
}

}  // namespace

std::vector<int32_t> Tokenizer::encode(std::string_view text) const {
  std::vector<int32_t> ids = vocabulary_.prefix_ids;
  make_encoder()->append_ids(repair_utf8(text), ids);
  ids.insert(ids.end(), vocabulary_.suffix_ids.begin(), vocabulary_.suffix_ids.end());
  return ids;
}

std::string Tokenizer::decode(std::span<const int32_t> ids) const {
  if (std::ranges::mismatch(prefix_ids(), ids).in1 == prefix_ids().end()) {
    ids = ids.subspan(prefix_ids().size());
  }
  return repair_utf8(decode_bytes(ids));
}

TokenizerStamp Tokenizer::stamp() const {
  return {files().type == kNullType ? kAnyTokenizer : to_hex(fingerprint()), size(), eod()};
}

std::vector<std::string> tokenizer_types() {
  return {kGpt2Type,   kGptSentencePieceType, kSentencePieceType,
          kLlama2Type, kHuggingFaceType,      kUncasedType,
          kCasedType,  kSmilesType,           kNullType};
}

bool reads_special_names_as_text(const TokenizerSettings& settings) {
  const std::string type = settings.type.empty() ? implied_type(settings) : settings.type;
  return type == kGpt2Type || type == kUncasedType || type == kCasedType;
}

std::unique_ptr<Tokenizer> load_tokenizer(const TokenizerSettings& settings) {
  if (settings.type.empty() && !settings.model.empty()) {
    refuse(
        "--tokenizer-model needs --tokenizer-type: {} or {} (which adds a BOS token) for a "
        "SentencePiece model, {} for a tokenizer.json or its folder",
        kGptSentencePieceType, kLlama2Type, kHuggingFaceType);
  }
  if (settings.type.empty() && settings.vocab_file.empty() && settings.merge_file.empty()) {
    if (settings.extra_ids > 0) note("no effect without a tokenizer's files: --vocab-extra-ids");
    return nullptr;
  }
  const std::string type = settings.type.empty() ? implied_type(settings) : settings.type;
  const std::string source = check_flags(settings, type);
  auto tokenizer = naming(source, [&] { return load_type(settings, type); });
  if (type != kNullType && settings.vocab_size.value_or(tokenizer->size()) != tokenizer->size()) {
    refuse("--vocab-size {} contradicts {}, which has {} ids; leave --vocab-size out",
           *settings.vocab_size, source, tokenizer->size());
  }
  return tokenizer;
}

std::unique_ptr<Tokenizer> load_tokenizer(TokenizerFiles files) {
  for (const auto& [name, bytes] : files.contents) refuse_lfs_pointer("the " + name, bytes);
  const std::string type = files.type;
  if (type == kGpt2Type || type == kHuggingFaceType || reads_word_list(type)) {
    return make_pipeline_tokenizer(std::move(files));
  }
  if (reads_sentencepiece(type)) return make_sentencepiece_tokenizer(std::move(files));
  if (type == kNullType) return make_null_tokenizer(std::move(files));
  refuse("the tokenizer type '{}' is not one of {}", type, fmt::join(tokenizer_types(), ", "));
}

std::unique_ptr<Tokenizer> load_hugging_face_tokenizer(const Path& folder) {
  return naming("the tokenizer of " + folder.string(),
                [&] { return load_tokenizer_folder(folder); });
}

}  // namespace megalith
