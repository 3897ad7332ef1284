#include "text/corpus/record_parser.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <simdjson.h>

#include <algorithm>
#include <array>

#include "text/utf8.h"

namespace megalith {
namespace {

namespace json = simdjson::ondemand;

constexpr size_t kMaxKeysShown = 12;
constexpr std::string_view kNotUtf8 = "it is not UTF-8 (iconv converts other encodings)";

/// Where OpenAI's, ShareGPT's and LMSYS's formats keep the turns of a chat.
constexpr auto kChatKeys =
    std::to_array<std::string_view>({"messages", "conversations", "conversation"});

bool is_chat_key(std::string_view key) { return std::ranges::count(kChatKeys, key) > 0; }

[[noreturn]] void refuse_chat(std::string_view key) {
  throw WrongFormatError(fmt::format(
      "this is chat data, with turns under \"{0}\"; preprocess --chat reads it. For the words "
      "without their roles, run: jq -c '{{text: (.{0} | map(.content // .value) | "
      "join(\"\\n\"))}}' FILE",
      key));
}

void read_texts(json::value value, std::string_view key, std::vector<std::string_view>& texts) {
  const auto read_text = [&](json::value item) {
    if (item.type() == json::json_type::object && is_chat_key(key)) refuse_chat(key);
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
      return kNotUtf8;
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
  if (is_text || record.kind == Record::Kind::kChat) {
    document_[0] = {record.bytes};
    return document_;
  }
  if (record.kind == Record::Kind::kFields) {
    read_fields(record);
    return document_;
  }
  try {
    parse_json(record);
  } catch (const simdjson::simdjson_error& error) {
    refuse("{}", explain(error.error()));
  }
  return document_;
}

void RecordParser::read_fields(const Record& record) {
  for (size_t key = 0; key < keys_.size(); ++key) {
    if (!simdjson::validate_utf8(record.fields[key])) throw WrongFormatError(std::string(kNotUtf8));
    document_[key] = {record.fields[key]};
  }
}

void RecordParser::parse_json(Record& record) {
  std::string& line = record.bytes;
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
    if (const auto chat = std::ranges::find_if(seen, is_chat_key);
        chat != seen.end() && !is_chat_key(key)) {
      refuse_chat(*chat);
    }
    seen.resize(std::min(seen.size(), kMaxKeysShown));
    const std::string problem =
        fmt::format("there is no key \"{}\" (--json-keys) among [{}]", key, fmt::join(seen, ", "));
    if (record.is_first) throw WrongFormatError(problem);
    throw InputError(problem);
  }
}

}  // namespace megalith
