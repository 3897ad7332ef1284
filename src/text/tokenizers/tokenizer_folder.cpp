// Loads a Hugging Face model's tokenizer from a folder or the hub cache.
#include "text/tokenizers/tokenizer.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/environment.h"
#include "base/error.h"
#include "base/files.h"
#include "base/json_values.h"
#include "text/tokenizers/chat_templates.h"
#include "text/tokenizers/tokenizer_conversion.h"
#include "text/tokenizers/tokenizer_export.h"
#include "text/tokenizers/tokenizer_kinds.h"
#include "text/utf8.h"

namespace megalith {
namespace {

constexpr const char* kT5File = "spiece.model";

/// Unlike is_present(), it counts a broken link, so that reading it reports the problem.
bool has_entry(const Path& path) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

bool is_folder(const Path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

void add_config_files(const Path& folder, TokenizerFiles& files) {
  for (const char* name : {kConfigFile, kSpecialTokensFile}) {
    if (has_entry(folder / name)) files.contents[name] = read_text_file(folder / name);
  }
  files.contents.merge(read_chat_templates(folder));
}

[[noreturn]] void refuse_without_json(std::string_view what) {
  refuse(
      "{} needs its tokenizer.json; write one with transformers: "
      "AutoTokenizer.from_pretrained(folder).save_pretrained(folder)",
      what);
}

/// The SentencePiece tokenizer that we exported to this folder, unless it was edited since.
std::unique_ptr<Tokenizer> load_own_export(const Path& folder, const TokenizerFiles& files) {
  Json config = optional_json(files, kConfigFile);
  if (!config[kExportedTypeKey].is_string() || !has_entry(folder / kModelFile)) return nullptr;
  TokenizerFiles own{config[kExportedTypeKey], {{kModelFile, read_file(folder / kModelFile)}}};
  if (config.contains("extra_ids")) own.contents[kExtraIdsFile] = to_json_line(config["extra_ids"]);
  own.contents.merge(chat_templates_of(files));
  auto tokenizer = load_tokenizer(std::move(own));
  FileContents exported = tokenizer->hugging_face_files();
  if (config.contains("auto_map")) prevent_qwen2_tokenizer(exported);
  const auto is_unchanged = [&](const auto& file) {
    return is_chat_template(file.first) || exported[file.first] == file.second;
  };
  return std::ranges::all_of(files.contents, is_unchanged) ? std::move(tokenizer) : nullptr;
}

/// The model type whose tokenizer conventions the files follow, in lower case; empty if unknown.
std::string family_of(const Path& folder, const Json& config) {
  if (const Json name = config.value("tokenizer_class", Json()); name.is_string()) {
    const std::string text = name;
    return to_lower_case(text.substr(0, text.find("Tokenizer")));
  }
  if (!has_entry(folder / "config.json")) return "";
  return read_json_file(folder / "config.json").value("model_type", "");
}

BertNormalizer bert_normalizer(const Json& config) {
  const bool lowercase = config.value("do_lower_case", true);
  const Json strips = config.value("strip_accents", Json());
  return {.handle_chinese_chars = config.value("tokenize_chinese_chars", true),
          .strip_accents = strips.is_null() ? lowercase : strips == true,
          .lowercase = lowercase};
}

/// The tokenizer.json that the files of BERT, T5 or BART stand for; null for other files.
Json convert_old_files(const Path& folder, const Json& config) {
  const std::string family = family_of(folder, config);
  const auto is_among = [&](std::initializer_list<std::string_view> families) {
    return std::ranges::find(families, family) != families.end();
  };
  if (has_entry(folder / kWordListFile)) {
    if (!is_among({"", "bert", "distilbert", "electra", "megatron-bert", "mobilebert"})) {
      refuse_without_json("the tokenizer of " + family);
    }
    return bert_json_with_template(read_text_file(folder / kWordListFile), bert_normalizer(config));
  }
  if (has_entry(folder / kT5File)) {
    if (!is_among({"", "t5", "mt5"})) refuse_without_json("the tokenizer of " + family);
    return t5_json(SentencePieceModel(read_file(folder / kT5File)),
                   whole_number(config.value("extra_ids", Json(100)), 0, kMaxExtraIds));
  }
  if (!has_entry(folder / kVocabFile) || !is_among({"bart", "roberta"})) return nullptr;
  return roberta_json(read_text_file(folder / kVocabFile), read_text_file(folder / kMergesFile),
                      config.value("add_prefix_space", false));
}

/// The entries for added_tokens.json, by id.
std::map<int64_t, Json> read_added_tokens(const Path& folder) {
  std::map<int64_t, Json> entries;
  if (!has_entry(folder / "added_tokens.json")) return entries;
  for (const auto& [token, id] :
       read_json_file(folder / "added_tokens.json").get<Json::object_t>()) {
    entries[whole_number(id)] = {{"id", id},        {"content", token}, {"single_word", false},
                                 {"lstrip", false}, {"rstrip", false},  {"normalized", true},
                                 {"special", false}};
  }
  return entries;
}

/// The original files of GPT-2 or Llama, which Megatron's types read. Null if there are none.
std::unique_ptr<Tokenizer> load_gpt2_or_llama(const Path& folder, TokenizerFiles files) {
  Json config = optional_json(files, kConfigFile);
  if (has_entry(folder / kModelFile)) {
    files = {config["add_bos_token"] == false ? kGptSentencePieceType : kLlama2Type,
             chat_templates_of(files)};
    files.contents[kModelFile] = read_file(folder / kModelFile);
  } else if (has_entry(folder / kVocabFile)) {
    files.type = kGpt2Type;
    for (const char* name : {kVocabFile, kMergesFile})
      files.contents[name] = read_text_file(folder / name);
  } else {
    return nullptr;
  }
  const bool is_gpt2 = files.type == kGpt2Type;
  auto tokenizer = load_tokenizer(std::move(files));
  if (!read_added_tokens(folder).empty() ||
      config["added_tokens_decoder"].contains(std::to_string(tokenizer->size())) ||
      config["add_eos_token"] == true ||
      (is_gpt2 && (config["add_bos_token"] == true || config["add_prefix_space"] == true))) {
    refuse_without_json("a tokenizer that adds tokens, BOS, EOS or a prefix space");
  }
  return tokenizer;
}

/// A folder from before tokenizer.json.
std::unique_ptr<Tokenizer> load_old_folder(const Path& folder, TokenizerFiles files) {
  Json document = convert_old_files(folder, optional_json(files, kConfigFile));
  if (document.is_null()) return load_gpt2_or_llama(folder, std::move(files));
  Json& added = document["added_tokens"];
  for (const auto& [id, entry] : read_added_tokens(folder)) {
    const Json& content = entry.at("content");
    const auto is_same = [&](const Json& other) { return other.at("content") == content; };
    if (std::none_of(added.begin(), added.end(), is_same)) added.push_back(entry);
  }
  files.contents[kJsonFile] = to_json_line(document);
  return load_tokenizer(std::move(files));
}

/// The Hugging Face cache, located as `huggingface_hub` does. It is only ever read.
Path hub_cache_folder() {
  for (const auto& [name, below] : {std::pair{"HF_HUB_CACHE", ""},
                                    {"HUGGINGFACE_HUB_CACHE", ""},
                                    {"HF_HOME", "hub"},
                                    {"XDG_CACHE_HOME", "huggingface/hub"}}) {
    std::string folder(env_string(name));
    if (folder.starts_with("~/")) folder.replace(0, 1, env_string("HOME"));
    if (!folder.empty()) return Path(folder) / below;
  }
  return Path(env_string("HOME")) / ".cache/huggingface/hub";
}

}  // namespace

std::optional<Path> find_in_hub_cache(const std::string& name) {
  const Path model = hub_cache_folder() / ("models--" + replace_all(name, "/", "--"));
  if (!is_present(model / "refs/main")) return std::nullopt;
  const std::string commit = repair_utf8(read_settings_file(model / "refs/main"));
  if (commit.find_first_of("./") != std::string::npos) {
    refuse("{} must hold the hash of a commit", (model / "refs/main").string());
  }
  const Path snapshot = model / "snapshots" / trim_end(commit);
  return is_folder(snapshot) ? std::optional(snapshot) : std::nullopt;
}

std::unique_ptr<Tokenizer> load_tokenizer_folder(const Path& folder) {
  TokenizerFiles files{kHuggingFaceType};
  add_config_files(folder, files);
  if (!has_entry(folder / kJsonFile)) {
    return checking_json([&] { return load_old_folder(folder, std::move(files)); });
  }
  files.contents[kJsonFile] = read_text_file(folder / kJsonFile);
  if (auto own = checking_json([&] { return load_own_export(folder, files); })) return own;
  return load_tokenizer(std::move(files));
}

std::unique_ptr<Tokenizer> load_named_tokenizer(const Path& name) {
  const std::optional<Path> path = has_entry(name) ? name : find_in_hub_cache(name);
  if (!path) {
    refuse(
        "there is no such file or folder, nor such a model in {}. Nothing is ever downloaded; "
        "transformers fetches a tokenizer with AutoTokenizer.from_pretrained(name)",
        hub_cache_folder().string());
  }
  if (path->filename() == kJsonFile) return load_tokenizer_folder(path->parent_path());
  if (!is_folder(*path)) {
    return load_tokenizer(TokenizerFiles{kHuggingFaceType, {{kJsonFile, read_text_file(*path)}}});
  }
  auto tokenizer = load_tokenizer_folder(*path);
  if (!tokenizer) {
    refuse("{} has no {}, {}, {}, {} or {}", path->string(), kJsonFile, kModelFile, kT5File,
           kVocabFile, kWordListFile);
  }
  return tokenizer;
}

}  // namespace megalith
