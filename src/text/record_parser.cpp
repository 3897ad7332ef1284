#include "text/record_parser.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <simdjson.h>

#include <algorithm>

#include "base/error.h"
#include "text/utf8.h"

namespace megalith {
namespace {

namespace json = simdjson::ondemand;

constexpr size_t kMostKeysShown = 12;

void read_texts(json::value value, std::string_view key, std::vector<std::string_view>& texts) {
  const auto read_text = [&](json::value item) {
    if (item.type() != json::json_type::string) {
      refuse("the value of \"{}\" is neither a string nor a list of strings", key);
    }
    texts.push_back(item.get_string());
  };
  texts.clear();
  if (value.type() != json::json_type::array) return read_text(value);
  for (auto item : value.get_array()) read_text(item.value());
}

std::string_view explain(simdjson::error_code error) {
  switch (error) {
    case simdjson::MEMALLOC:
      throw std::bad_alloc();
    case simdjson::UTF8_ERROR:
      return "it is not UTF-8 (iconv converts other encodings)";
    case simdjson::STRING_ERROR:
      return "a string has a broken escape or half a surrogate pair";
    case simdjson::UNESCAPED_CHARS:
      return "a string has a raw control character, such as a tab";
    case simdjson::UNCLOSED_STRING:
      return "a string is not closed";
    default:
      return "it is not one whole JSON object (JSON Lines has one on each line; jq -c '.[]' makes "
             "that of an array)";
  }
}

}  // namespace

struct RecordParser::JsonParser {
  json::parser parser;
  std::vector<std::string_view> seen_keys;
};

RecordParser::RecordParser(const std::vector<std::string>& keys)
    : keys_(keys), json_(std::make_unique<JsonParser>()), document_(keys.size()) {}

RecordParser::~RecordParser() = default;

const Document& RecordParser::parse(Record& record) {
  if (record.kind == Record::Kind::kBad) refuse("{}", record.bytes);
  const bool is_text = record.kind == Record::Kind::kText;
  has_repaired_ = is_text && !simdjson::validate_utf8(record.bytes);
  if (has_repaired_) record.bytes = repair_utf8(record.bytes);
  if (is_text) {
    document_[0] = {record.bytes};
    return document_;
  }
  try {
    parse_json(record.bytes);
  } catch (const simdjson::simdjson_error& error) {
    refuse("{}", explain(error.error()));
  }
  return document_;
}

void RecordParser::parse_json(std::string& line) {
  line.reserve(line.size() + simdjson::SIMDJSON_PADDING);
  json::document root = json_->parser.iterate(line.data(), line.size(), line.capacity());
  std::vector<std::string_view>& seen = json_->seen_keys;
  seen.clear();
  for (auto field : root.get_object()) {
    const std::string_view name = field.unescaped_key();
    seen.push_back(name);
    const auto key = std::ranges::find(keys_, name);
    if (key != keys_.end()) read_texts(field.value(), name, document_[key - keys_.begin()]);
  }
  // The parser has a location only while there is more to read.
  if (root.current_location().error() == simdjson::SUCCESS) {
    refuse("something follows the JSON object (JSON Lines has one on each line)");
  }
  for (const std::string& key : keys_) {
    if (std::ranges::find(seen, key) != seen.end()) continue;
    seen.resize(std::min(seen.size(), kMostKeysShown));
    refuse("there is no key \"{}\" (--json-keys) among [{}]", key, fmt::join(seen, ", "));
  }
}

}  // namespace megalith
