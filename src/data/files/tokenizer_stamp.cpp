#include "data/files/tokenizer_stamp.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/json_number.h"
#include "base/settings_file.h"

namespace megalith {

std::string format_stamp(const TokenizerStamp& stamp, uint64_t content) {
  return to_json_text({{"content", to_hex(content)},
                       {"tokenizer", stamp.fingerprint},
                       {"vocabulary_size", stamp.vocabulary_size},
                       {"eod", stamp.eod ? Json(*stamp.eod) : Json()}});
}

std::optional<TokenizerStamp> read_stamp(const Path& path, uint64_t content) {
  if (std::error_code ignored; !std::filesystem::exists(path, ignored)) return std::nullopt;
  try {
    const Json json = parse_json(read_settings_file(path), path.string());
    if (json.at("content") != to_hex(content)) return std::nullopt;
    TokenizerStamp stamp{json.at("tokenizer"), whole_number(json.at("vocabulary_size"))};
    if (!json.at("eod").is_null()) stamp.eod = whole_number(json.at("eod"));
    return stamp;
  } catch (const InputError& error) {
    refuse("{}; delete it to use the tokens without a check of their tokenizer", error.what());
  } catch (const Json::exception&) {
    refuse("{} is damaged; delete it to use the tokens without a check of their tokenizer",
           path.string());
  }
}

}  // namespace megalith
