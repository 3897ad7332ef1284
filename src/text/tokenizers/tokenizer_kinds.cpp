#include "text/tokenizers/tokenizer_kinds.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/limits.h"
#include "text/tokenizers/token_table.h"

namespace megalith {

const std::string& required_file(const TokenizerFiles& files, const char* name) {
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

std::vector<std::string> extra_tokens(const TokenizerFiles& files) {
  if (!files.contents.contains(kExtraIdsFile)) return {};
  const Json count = parse_json(files.contents.at(kExtraIdsFile), kExtraIdsFile);
  if (!count.is_number_unsigned() || count.get<size_t>() > kMaxExtraIds)
    refuse("{} is damaged", kExtraIdsFile);
  std::vector<std::string> tokens(count.get<size_t>());
  for (int64_t number = 0; number < std::ssize(tokens); ++number)
    tokens[number] = sentinel_token(number);
  return tokens;
}

std::unique_ptr<Tokenizer> checking_json(const std::function<std::unique_ptr<Tokenizer>()>& load) {
  try {
    return load();
  } catch (const Json::exception& error) {
    refuse("this JSON does not describe a tokenizer: {}", reason_of(error));
  }
}

}  // namespace megalith
