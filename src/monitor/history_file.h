// Files that grow as a run goes on, and shrink when it goes back to an earlier checkpoint.
#pragma once

#include <string_view>

#include "base/files.h"

namespace megalith {

/// Creates the file if need be.
void append_to_file(const Path& path, std::string_view bytes);

/// Moves all but the first `kept` bytes to the end of a file beside it, which no reader picks up.
void set_aside(const Path& path, size_t kept);

}  // namespace megalith
