#include "text/corpus/json_array.h"

#include <cctype>

#include "base/error.h"
#include "base/limits.h"

namespace megalith {

std::optional<std::string> JsonArrayReader::next() {
  while (const std::optional<char> byte = next_byte()) {
    if (is_open_ && byte == '{') return read_object();
    if (byte == (is_open_ ? ']' : '[')) {
      is_open_ = !is_open_;
    } else if (byte != ',' && std::isspace(static_cast<uint8_t>(*byte)) == 0) {
      refuse_array();
    }
  }
  if (is_open_) refuse_array();
  return std::nullopt;
}

std::optional<char> JsonArrayReader::next_byte() {
  while (piece_.text.empty()) {
    if (std::exchange(piece_.ends_line, false)) return '\n';
    const auto piece = lines_.next(64 * kKiB);
    if (!piece) return std::nullopt;
    piece_ = *piece;
  }
  const char byte = piece_.text.front();
  piece_.text.remove_prefix(1);
  return byte;
}

std::string JsonArrayReader::read_object() {
  std::string text = "{";
  bool is_in_string = false;
  bool is_escaped = false;
  for (int64_t depth = 1; depth > 0;) {
    const std::optional<char> byte = next_byte();
    if (!byte || std::ssize(text) > kMaxLineBytes) refuse_array();
    text += *byte;
    if (byte == '"' && !is_escaped) is_in_string = !is_in_string;
    is_escaped = byte == '\\' && !is_escaped;
    if (!is_in_string) depth += int{byte == '{'} - int{byte == '}'};
  }
  ++count_;
  return text;
}

void JsonArrayReader::refuse_array() const {
  refuse("{}, line {}: this is not a whole JSON array of objects; it breaks off after {} of them",
         name_, lines_.line_number(), count_);
}

}  // namespace megalith
