// JSON, declared only: include <nlohmann/json.hpp> in the source files that look inside a value.
#pragma once

#include <exception>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "base/files.h"

namespace megalith {

using Json = nlohmann::json;

/// Refuses malformed or too deeply nested JSON, naming `source` and the position.
Json parse_json(std::string_view text, std::string_view source);

Json read_json_file(const Path& path);

/// What an exception says, without the "[json.exception.name]" that the library puts first.
std::string_view reason_of(const std::exception& error);

/// One line, or indented text. Floats round-trip, and bytes that are not UTF-8 become U+FFFD.
std::string to_json_line(const Json& value);
std::string to_json_text(const Json& value);

/// Parses JSON with comments and Hjson's other extensions into an object. Refuses malformed or too
/// deeply nested text, naming `source` and the line.
Json parse_hjson(std::string_view text, std::string_view source);

}  // namespace megalith
