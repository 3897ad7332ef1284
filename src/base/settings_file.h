// The text of a file of settings or of a list, however it was saved.
#pragma once

#include <cstdint>
#include <string>

#include "base/files.h"
#include "base/limits.h"

namespace megalith {

/// As read_text_file(), but it refuses what is plainly something else, such as a token file named
/// by mistake.
std::string read_settings_file(const Path& path, int64_t most_bytes = kMostSettingsBytes);

}  // namespace megalith
