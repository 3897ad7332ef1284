// The libraries that the tokenizers and readers use, for version reports.
#pragma once

#include <string>

namespace megalith {

/// Their names, and the versions of those that tell one.
std::string text_libraries();

}  // namespace megalith
