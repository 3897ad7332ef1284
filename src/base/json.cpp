#include "base/json.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/limits.h"

namespace megalith {
namespace {

/// Copying and printing a value recurse, so its depth must be bounded before it is built.
void check_nesting(std::string_view text, std::string_view source) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      i += c == '\\' ? 1 : 0;
    } else if (c == ']' || c == '}') {
      --depth;
    } else if ((c == '[' || c == '{') && ++depth > kMaxJsonDepth) {
      refuse("{} nests JSON deeper than {} levels", source, kMaxJsonDepth);
    }
  }
}

}  // namespace

std::string_view reason_of(const std::exception& error) {
  const std::string_view text = error.what();
  return text.starts_with("[json.") ? text.substr(text.find(' ') + 1) : text;
}

Json parse_json(std::string_view text, std::string_view source) {
  check_nesting(text, source);
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    refuse("{} is not valid JSON: {:.300}", source, reason_of(error));
  }
}

Json read_json_file(const Path& path) { return parse_json(read_text_file(path), path.string()); }

std::string to_json_line(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string to_json_text(const Json& value) {
  return value.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace megalith
