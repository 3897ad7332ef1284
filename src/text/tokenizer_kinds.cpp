#include "text/tokenizer_kinds.h"

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace megalith {

const std::string& required_file(const TokenizerFiles& files, const std::string& name) {
  const auto found = files.contents.find(name);
  if (found == files.contents.end()) refuse("the {} lacks its {}", files.type, name);
  return found->second;
}

Json optional_json(const TokenizerFiles& files, const std::string& name) {
  if (!files.contents.contains(name)) return Json::object();
  Json value = parse_json(files.contents.at(name), name);
  if (!value.is_object()) refuse("{} must hold a JSON object", name);
  return value;
}

Json special_token_entry(std::string_view content, int32_t id) {
  return {{"id", id},        {"content", content},  {"single_word", false}, {"lstrip", false},
          {"rstrip", false}, {"normalized", false}, {"special", true}};
}

std::string exported_config(Json config, std::string_view bos_name, std::string_view eos_name) {
  for (const char* key : {"auto_map", "add_prefix_space", "add_bos_token", "add_eos_token"}) {
    config.erase(key);
  }
  config["tokenizer_class"] = "PreTrainedTokenizerFast";
  config["model_input_names"] = {"input_ids", "attention_mask"};
  config["clean_up_tokenization_spaces"] = false;
  config["bos_token"] = bos_name.empty() ? Json() : Json(bos_name);
  config["eos_token"] = eos_name.empty() ? Json() : Json(eos_name);
  return to_json_text(config);
}

}  // namespace megalith
