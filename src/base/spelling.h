// Suggestions for misspelt names.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace megalith {

/// "; did you mean X?" for the known name nearest to `word`, or "" if none is near.
std::string suggest(std::string_view word, const std::vector<std::string>& known);

}  // namespace megalith
