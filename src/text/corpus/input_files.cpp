// Finds input files from wildcard patterns, and detects their format from name and contents.
#include "text/corpus/corpus.h"

#include <glob.h>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <set>

#include "base/error.h"
#include "base/integers.h"
#include "text/corpus/byte_source.h"
#include "text/corpus/table_reader.h"
#include "text/tokenizers/normalizers.h"
#include "text/utf8.h"

namespace megalith {
namespace {

std::string extension_of(const Path& path) {
  return to_lower_case(repair_utf8(path.extension().string()));
}

/// An array of objects counts too: it is better refused than taken for prose.
bool looks_like_json(std::string_view start) {
  std::string opening;
  for (const char byte : start) {
    if (std::isspace(static_cast<uint8_t>(byte)) == 0) opening += byte;
    if (opening.size() == 3) break;
  }
  return opening.starts_with("{\"") || opening == "[{\"";
}

/// Text may have a stray NUL, or bytes that are not UTF-8; it hardly has both, or many NULs.
bool looks_binary(std::string_view start) {
  const std::string_view sample = truncate_at_word(start, 4 * kKiB);
  const int64_t nuls = std::ranges::count(sample, '\0');
  return nuls > std::ssize(sample) / 20 || (nuls > 0 && !is_utf8(sample));
}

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

Path decompressed_name(const Path& path) {
  const std::string extension = extension_of(path);
  const bool is_compressed = extension == ".gz" || extension == ".zst" || extension == ".zstd";
  return is_compressed ? path.stem() : path.filename();
}

InputFormat format_by_name(const Path& path) {
  using enum InputFormat;
  const std::string extension = extension_of(decompressed_name(path));
  if (extension == ".json" || extension == ".jsonl" || extension == ".ndjson") return kJsonLines;
  if (extension == ".smi" || extension == ".smiles") return kSmiles;
  if (extension == ".csv" || extension == ".tsv") return kTable;
  return extension == ".parquet" ? kParquet : kAuto;
}

InputFormat detect_format(const std::string& path, std::string_view start,
                          const std::vector<std::string>& keys) {
  using enum InputFormat;
  // Parquet's magic number, then the first byte of a page header or of the footer.
  if (start.starts_with("PAR1\x15")) return kParquet;
  const InputFormat named = format_by_name(path);
  if (named != kParquet && looks_binary(start)) {
    refuse(
        "{} is not text: it is binary, UTF-16 without a byte-order mark, or compressed with "
        "something other than gzip or zstd. Convert it, or force a format with --input-format",
        input_name(path));
  }
  if (named != kAuto) return named;
  if (looks_like_json(start)) return kJsonLines;
  return is_table_header(take_line(start), keys) ? kTable : kText;
}

std::vector<std::string> expand_patterns(const std::vector<std::string>& arguments) {
  std::vector<std::string> paths;
  for (const std::string& argument : arguments) {
    if (argument.find_first_of("*?[{") == std::string::npos || is_present(argument)) {
      paths.push_back(argument);
      continue;
    }
    std::set<std::string> files;
    add_files(argument, files);
    if (files.empty()) refuse("--input {} matches no file", argument);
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
