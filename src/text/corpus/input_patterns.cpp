#include "text/corpus/input_patterns.h"

#include <glob.h>

#include <filesystem>
#include <set>

#include "base/error.h"

namespace megalith {
namespace {

/// Folders end with a slash.
std::vector<std::string> matches_of(const std::string& pattern) {
  glob_t found{};
  glob(pattern.c_str(), GLOB_BRACE | GLOB_MARK | GLOB_NOSORT | GLOB_TILDE, nullptr, &found);
  std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return paths;
}

void add_files(const std::string& pattern, std::set<std::string>& files) {
  const size_t stars = pattern.find("**/");
  if (stars == std::string::npos) {
    for (const std::string& path : matches_of(pattern)) {
      if (!path.ends_with('/')) files.insert(path);
    }
    return;
  }
  std::string folders = pattern.substr(0, stars);
  do {
    add_files(folders + pattern.substr(stars + 3), files);
    folders += "*/";
  } while (!matches_of(folders).empty());
}

}  // namespace

std::vector<std::string> expand_patterns(const std::vector<std::string>& words) {
  std::vector<std::string> paths;
  for (const std::string& word : words) {
    if (std::error_code ignored;
        word.find_first_of("*?[{") == std::string::npos || std::filesystem::exists(word, ignored)) {
      paths.push_back(word);
      continue;
    }
    std::set<std::string> files;
    add_files(word, files);
    if (files.empty()) refuse("--input {} matches no file", word);
    // A link to a folder leads to the same files by a second name.
    std::set<std::filesystem::path> seen;
    for (const std::filesystem::path path : files) {
      std::error_code ignored;
      const auto folder =
          std::filesystem::canonical(std::filesystem::absolute(path).parent_path(), ignored);
      if (seen.insert(folder / path.filename()).second) paths.push_back(path);
    }
  }
  return paths;
}

}  // namespace megalith
