#include "text/tokenizer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/hash.h"
#include "text/tokenizer_kinds.h"
#include "text/utf8.h"

namespace megalith {
namespace {

bool is_present(const Path& path) {
  // A link that leads nowhere counts, so that reading it says what is wrong.
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

bool is_folder(const Path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

/// Runs `load`, and puts `source` before the message of a refusal.
template <class Load>
auto naming(const std::string& source, Load load) {
  try {
    return load();
  } catch (const InputError& error) {
    refuse("{}: {}", source, error.what());
  }
}

TokenizerFiles gpt2_files(const Path& vocabulary, const Path& merges) {
  return {kGpt2Type,
          {{kVocabFile, read_text_file(vocabulary)}, {kMergesFile, read_text_file(merges)}}};
}

void add_companions(const Path& folder, TokenizerFiles& files) {
  for (const char* name : {kConfigFile, kSpecialTokensFile, "chat_template.jinja"}) {
    if (is_present(folder / name)) files.contents[name] = read_text_file(folder / name);
  }
}

/// The SentencePiece tokenizer that we exported to this folder, unless it was edited since.
std::unique_ptr<Tokenizer> load_own_export(const Path& folder, const TokenizerFiles& files) {
  const Json type = optional_json(files, kConfigFile)[kExportedTypeKey];
  if (!type.is_string() || !is_present(folder / kModelFile)) return nullptr;
  auto tokenizer =
      load_tokenizer(TokenizerFiles{type, {{kModelFile, read_file(folder / kModelFile)}}});
  FileContents exported = tokenizer->hugging_face_files();
  exported.erase(kModelFile);
  return exported == files.contents ? std::move(tokenizer) : nullptr;
}

/// A folder from before tokenizer.json, which holds the model's own files.
std::unique_ptr<Tokenizer> load_old_folder(const Path& folder) {
  TokenizerFiles files;
  add_companions(folder, files);
  Json config = optional_json(files, kConfigFile);
  if (is_present(folder / kModelFile)) {
    files = {config["add_bos_token"] == false ? kGptSentencePieceType : kLlama2Type,
             {{kModelFile, read_file(folder / kModelFile)}}};
  } else if (is_present(folder / kVocabFile)) {
    files.type = kGpt2Type;
    files.contents.merge(gpt2_files(folder / kVocabFile, folder / kMergesFile).contents);
  } else {
    return nullptr;
  }
  const bool is_gpt2 = files.type == kGpt2Type;
  auto tokenizer = load_tokenizer(std::move(files));
  const Path added_tokens = folder / "added_tokens.json";
  if ((is_present(added_tokens) && !read_json_file(added_tokens).empty()) ||
      config["added_tokens_decoder"].contains(std::to_string(tokenizer->size())) ||
      config["add_eos_token"] == true ||
      (is_gpt2 && (config["add_bos_token"] == true || config["add_prefix_space"] == true))) {
    refuse(
        "a tokenizer that adds tokens or marks needs its tokenizer.json; write one with "
        "transformers: AutoTokenizer.from_pretrained(folder).save_pretrained(folder)");
  }
  return tokenizer;
}

std::unique_ptr<Tokenizer> load_folder(const Path& folder) {
  if (!is_present(folder / kJsonFile)) return load_old_folder(folder);
  TokenizerFiles files{kHuggingFaceType, {{kJsonFile, read_text_file(folder / kJsonFile)}}};
  add_companions(folder, files);
  if (auto tokenizer = load_own_export(folder, files)) return tokenizer;
  return load_tokenizer(std::move(files));
}

std::unique_ptr<Tokenizer> load_file_or_folder(const Path& path) {
  if (!is_present(path)) refuse("there is no such file or folder, and nothing is ever downloaded");
  if (path.filename() == kJsonFile) return load_folder(path.parent_path());
  if (!is_folder(path)) {
    return load_tokenizer(TokenizerFiles{kHuggingFaceType, {{kJsonFile, read_text_file(path)}}});
  }
  auto tokenizer = load_folder(path);
  if (!tokenizer) refuse("the folder has no {}, {} or {}", kJsonFile, kModelFile, kVocabFile);
  return tokenizer;
}

/// Refuses settings that lack a flag of this type, and reports those that it does not read.
/// Returns the flags that it does read, with their values.
std::string check_flags(const TokenizerSettings& settings, const std::string& type) {
  struct Flag {
    std::string_view name;
    std::string value;
    bool is_needed;
  };
  const std::string size = settings.vocab_size ? std::to_string(*settings.vocab_size) : "";
  std::vector<std::string> used;
  for (const Flag& flag :
       {Flag{"--vocab-file", settings.vocab_file, type == kGpt2Type},
        Flag{"--merge-file", settings.merge_file, type == kGpt2Type},
        Flag{"--tokenizer-model", settings.model, type != kGpt2Type && type != kNullType},
        Flag{"--vocab-size", type == kNullType ? size : "", type == kNullType}}) {
    if (flag.is_needed) {
      if (flag.value.empty()) refuse("--tokenizer-type {} needs {}", type, flag.name);
      used.push_back(fmt::format("{} {}", flag.name, flag.value));
    } else if (!flag.value.empty()) {
      note("no effect with --tokenizer-type {}: {}", type, flag.name);
    }
  }
  return fmt::format("{}", fmt::join(used, " "));
}

std::unique_ptr<Tokenizer> load_type(const TokenizerSettings& settings, const std::string& type) {
  if (type == kHuggingFaceType) return load_file_or_folder(settings.model);
  if (type == kGpt2Type)
    return load_tokenizer(gpt2_files(settings.vocab_file, settings.merge_file));
  if (type == kNullType) {
    return load_tokenizer(
        TokenizerFiles{type, {{kVocabSizeFile, std::to_string(*settings.vocab_size)}}});
  }
  return load_tokenizer(TokenizerFiles{type, {{kModelFile, read_file(settings.model)}}});
}

}  // namespace

std::vector<int32_t> Tokenizer::encode(std::string_view text) const {
  std::vector<int32_t> ids = vocabulary_.begin_marks;
  make_encoder()->append_ids(repair_utf8(text), ids);
  ids.insert(ids.end(), vocabulary_.end_marks.begin(), vocabulary_.end_marks.end());
  return ids;
}

std::string Tokenizer::decode(std::span<const int32_t> ids) const {
  if (std::ranges::mismatch(begin_marks(), ids).in1 == begin_marks().end()) {
    ids = ids.subspan(begin_marks().size());
  }
  return repair_utf8(decode_bytes(ids));
}

TokenizerStamp Tokenizer::stamp() const {
  return {files().type == kNullType ? kAnyTokenizer : to_hex(fingerprint()), size(), eod()};
}

std::vector<std::string> tokenizer_types() {
  return {kGpt2Type,   kGptSentencePieceType, kSentencePieceType,
          kLlama2Type, kHuggingFaceType,      kNullType};
}

std::unique_ptr<Tokenizer> load_tokenizer(const TokenizerSettings& settings) {
  if (settings.type.empty() && !settings.model.empty()) {
    refuse(
        "--tokenizer-model needs --tokenizer-type: {} or {} (which adds a begin mark) for a "
        "SentencePiece model, {} for a tokenizer.json or its folder",
        kGptSentencePieceType, kLlama2Type, kHuggingFaceType);
  }
  if (settings.type.empty() && settings.vocab_file.empty() && settings.merge_file.empty()) {
    return nullptr;
  }
  const std::string type = settings.type.empty() ? kGpt2Type : settings.type;
  const std::string source = check_flags(settings, type);
  auto tokenizer = naming(source, [&] { return load_type(settings, type); });
  if (type != kNullType && settings.vocab_size.value_or(tokenizer->size()) != tokenizer->size()) {
    refuse("--vocab-size {} contradicts {}, which has {} ids; leave --vocab-size out",
           *settings.vocab_size, source, tokenizer->size());
  }
  return tokenizer;
}

std::unique_ptr<Tokenizer> load_tokenizer(TokenizerFiles files) {
  const std::string type = files.type;
  if (type == kGpt2Type || type == kHuggingFaceType) return make_bpe_tokenizer(std::move(files));
  if (type == kNullType) return make_null_tokenizer(std::move(files));
  if (type == kGptSentencePieceType || type == kSentencePieceType || type == kLlama2Type) {
    return make_sentencepiece_tokenizer(std::move(files));
  }
  refuse("the tokenizer type '{}' is not one of {}", type, fmt::join(tokenizer_types(), ", "));
}

std::unique_ptr<Tokenizer> load_hugging_face_tokenizer(const Path& folder) {
  return naming("the tokenizer of " + folder.string(), [&] { return load_folder(folder); });
}

}  // namespace megalith
