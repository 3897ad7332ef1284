// Finds input files from wildcard patterns, and detects their format from name and contents.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"

namespace megalith {

enum class InputFormat { kAuto, kJsonLines, kText, kParquet, kSmiles, kTable };

/// The name without the extension of gzip or zstd.
Path decompressed_name(const Path& path);

/// kAuto if the name does not tell.
InputFormat format_by_name(const Path& path);

/// `start` is the beginning of the decompressed text. A table with any name is recognized by `keys`
/// in its header. Refuses a binary file of unknown format.
InputFormat detect_format(const std::string& path, std::string_view start,
                          const std::vector<std::string>& keys);

/// Expands each argument that contains *, ?, [...] or {a,b}, and is not itself a file name, to its
/// matches in byte order. `**/` matches any number of folders. Refuses a pattern without a match.
std::vector<std::string> expand_patterns(const std::vector<std::string>& arguments);

}  // namespace megalith
