// Base 64 with padding, as in RFC 4648.
#pragma once

#include <string>
#include <string_view>

namespace megalith {

std::string to_base64(std::string_view bytes);

/// Refuses a character that is not a digit of base 64.
std::string from_base64(std::string_view text);

}  // namespace megalith
