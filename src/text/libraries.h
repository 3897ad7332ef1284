// The libraries behind the tokenizers and the readers, for people.
#pragma once

#include <string>

namespace megalith {

/// Their names, and the versions of those that tell one.
std::string text_libraries();

}  // namespace megalith
