// What a report calls its runs. The names are valid UTF-8, and all differ.
#pragma once

#include <string>
#include <vector>

#include "base/files.h"

namespace megalith {

/// As much of each path's end as tells it from the others: `a/metrics.jsonl` and `b/long.jsonl` are
/// "a" and "long". A file called `usual_name` goes by its folder.
std::vector<std::string> names_from_paths(const std::vector<Path>& files, const Path& usual_name);

/// Puts " (2)", " (3)" and so on after a name that comes again.
std::vector<std::string> distinct_names(const std::vector<std::string>& names);

}  // namespace megalith
