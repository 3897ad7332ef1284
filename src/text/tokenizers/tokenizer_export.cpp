#include "text/tokenizers/tokenizer_export.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/tokenizers/split_patterns.h"
#include "text/tokenizers/tokenizer_kinds.h"

namespace megalith {
namespace {

std::string added_token(const Json& document, int32_t id) {
  for (const Json& entry : document.at("added_tokens")) {
    if (entry.at("id") == id) return entry.at("content");
  }
  refuse("Hugging Face's format cannot add id {} around a text, since it is not a special token",
         id);
}

void set_input_names(Json& config, bool has_token_types) {
  config["model_input_names"] = Json::array({"input_ids", "attention_mask"});
  if (has_token_types) config["model_input_names"].push_back("token_type_ids");
}

bool has_qwen2_rules(const Json& document) {
  const auto at = [&](const std::string& path) {
    const Json::json_pointer pointer(path);
    return document.contains(pointer) ? document.at(pointer) : Json();
  };
  const std::string steps = "/pre_tokenizer/pretokenizers";
  return at("/normalizer/type") == "NFC" && at("/model/type") == "BPE" &&
         at("/model/ignore_merges") != true && at(steps).size() == 2 &&
         at(steps + "/0/pattern/Regex") == kQwenWords && at(steps + "/0/behavior") == "Isolated" &&
         at(steps + "/1/use_regex") == false && at(steps + "/1/add_prefix_space") == false;
}

}  // namespace

Json special_token_entry(std::string_view content, int32_t id) {
  return {{"id", id},        {"content", content},  {"single_word", false}, {"lstrip", false},
          {"rstrip", false}, {"normalized", false}, {"special", true}};
}

void set_post_processor(Json& document, const TemplateTokens& added) {
  Json items = Json::array();
  Json tokens = Json::object();
  const auto add_special_tokens = [&](const std::vector<int32_t>& ids, int type) {
    for (const int32_t id : ids) {
      const std::string name = added_token(document, id);
      items.push_back({{"SpecialToken", {{"id", name}, {"type_id", type}}}});
      tokens[name] = {{"id", name}, {"ids", Json::array({id})}, {"tokens", Json::array({name})}};
    }
  };
  const auto add_text = [&](const char* name, int type) {
    items.push_back({{"Sequence", {{"id", name}, {"type_id", type}}}});
    add_special_tokens(added.end, type);
  };
  add_special_tokens(added.begin, 0);
  add_text("A", 0);
  const Json single = items;
  if (added.end.empty()) add_special_tokens(added.begin, 1);
  add_text("B", 1);
  document["post_processor"] = {{"type", "TemplateProcessing"},
                                {"single", single},
                                {"pair", items},
                                {"special_tokens", tokens}};
}

std::string exported_config(Json config, const TokenTable& tokens, const TokenRoles& roles,
                            bool has_token_types) {
  for (const char* key : {"auto_map", "add_prefix_space", "add_bos_token", "add_eos_token"}) {
    config.erase(key);
  }
  config["tokenizer_class"] = "PreTrainedTokenizerFast";
  set_input_names(config, has_token_types);
  const auto set_role = [&](const char* key, std::optional<int32_t> id) {
    config[key] = id ? Json(tokens.token(*id)) : Json();
  };
  set_role("bos_token", roles.bos);
  set_role("eos_token", roles.eos);
  set_role("pad_token", roles.pad);
  set_role("cls_token", roles.cls);
  set_role("sep_token", roles.sep);
  set_role("mask_token", roles.mask);
  return to_json_text(config);
}

void set_exported_template(FileContents& files, const TemplateTokens& added) {
  if (!files.contains(kJsonFile)) return;
  Json document = parse_json(files.at(kJsonFile), kJsonFile);
  set_post_processor(document, added);
  files[kJsonFile] = to_json_line(document);
  Json config = parse_json(files.at(kConfigFile), kConfigFile);
  set_input_names(config, added.has_token_types);
  files[kConfigFile] = to_json_text(config);
}

void prevent_qwen2_tokenizer(FileContents& files) {
  if (!files.contains(kJsonFile)) return;
  Json config = parse_json(files.at(kConfigFile), kConfigFile);
  config.emplace("unk_token", nullptr);  // Or else that class adds one.
  if (!has_qwen2_rules(parse_json(files.at(kJsonFile), kJsonFile))) {
    // The class is loaded only under trust_remote_code, which would fail without it.
    config["auto_map"]["AutoTokenizer"] = {nullptr, "tokenization_exported.ExportedTokenizer"};
    files["tokenization_exported.py"] = R"(from transformers import PreTrainedTokenizerFast


class ExportedTokenizer(PreTrainedTokenizerFast):
    """tokenizer.json as it is. Naming a class keeps AutoTokenizer from taking Qwen2Tokenizer."""
)";
  }
  files[kConfigFile] = to_json_text(config);
}

}  // namespace megalith
