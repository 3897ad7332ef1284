// File names with wildcards, for lists of files too long for a command line.
#pragma once

#include <string>
#include <vector>

namespace megalith {

/// Replaces each word that has *, ?, [...] or {a,b}, and is not itself a file's name, by the files
/// that it matches, in the order of their bytes. `**/` stands for any number of folders. Refuses a
/// pattern without a match.
std::vector<std::string> expand_patterns(const std::vector<std::string>& words);

}  // namespace megalith
