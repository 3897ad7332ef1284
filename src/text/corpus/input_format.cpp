#include "text/corpus/input_format.h"

#include <algorithm>
#include <cctype>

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
  const std::string_view sample = leading_words(start, 4 * kKiB);
  const int64_t nuls = std::ranges::count(sample, '\0');
  return nuls > std::ssize(sample) / 20 || (nuls > 0 && !is_utf8(sample));
}

}  // namespace

Path unpacked_name(const Path& path) {
  const std::string extension = extension_of(path);
  const bool is_packed = extension == ".gz" || extension == ".zst" || extension == ".zstd";
  return is_packed ? path.stem() : path.filename();
}

InputFormat format_by_name(const Path& path) {
  using enum InputFormat;
  const std::string extension = extension_of(unpacked_name(path));
  if (extension == ".json" || extension == ".jsonl" || extension == ".ndjson") return kJsonLines;
  if (extension == ".smi" || extension == ".smiles") return kSmiles;
  if (extension == ".csv" || extension == ".tsv") return kTable;
  return extension == ".parquet" ? kParquet : kAuto;
}

InputFormat detect_format(const std::string& path, std::string_view start,
                          const std::vector<std::string>& keys) {
  using enum InputFormat;
  // The mark, and the first byte of a page's header or of the footer.
  if (start.starts_with("PAR1\x15")) return kParquet;
  const InputFormat named = format_by_name(path);
  if (named != kParquet && looks_binary(start)) {
    refuse(
        "{} is not text: it is binary, UTF-16 without a byte-order mark, or packed with "
        "something other than gzip or zstd. Convert it, or insist with --input-format",
        input_name(path));
  }
  if (named != kAuto) return named;
  if (looks_like_json(start)) return kJsonLines;
  return is_table_heading(take_line(start), keys) ? kTable : kText;
}

}  // namespace megalith
