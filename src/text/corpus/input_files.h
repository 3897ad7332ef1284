// Tells the kinds of input file apart, by their names and their first bytes.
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

/// `start` is how the unpacked text begins. A table of any name is known by `keys` in its heading.
/// Refuses a binary file of no known kind.
InputFormat detect_format(const std::string& path, std::string_view start,
                          const std::vector<std::string>& keys);

/// Replaces each word that has *, ?, [...] or {a,b}, and is not itself a file's name, by the files
/// that it matches, in the order of their bytes. `**/` stands for any number of folders. Refuses a
/// pattern without a match.
std::vector<std::string> expand_patterns(const std::vector<std::string>& words);

}  // namespace megalith
