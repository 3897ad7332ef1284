// From the words of `generate` to its text.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace megalith {

/// `write` gets the text piece by piece, as it is made.
void generate_from_flags(std::span<const std::string> arguments,
                         const std::function<void(std::string_view)>& write);

}  // namespace megalith
