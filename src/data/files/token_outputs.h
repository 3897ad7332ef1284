// What preprocessing may replace. Without --overwrite, each of its outputs takes the place only of
// an empty file or of an earlier output of the same kind.
#pragma once

#include <functional>
#include <string_view>

#include "base/files.h"

namespace megalith {

/// Refuses a path that holds something, unless `is_own` says that its contents are `kind`.
void check_replaceable(const Path& path, std::string_view kind,
                       const std::function<bool(std::string_view contents)>& is_own);

void check_index_replaceable(const Path& path);

/// For the .bin, the .idx and the stamp.
void check_token_files_replaceable(const Path& prefix);

/// Whether there is anything but an empty file at the path.
bool holds_something(const Path& path);

}  // namespace megalith
