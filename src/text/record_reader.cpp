#include "text/record_reader.h"

#include <algorithm>
#include <cctype>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "text/utf8.h"

namespace megalith {
namespace {

constexpr std::string_view kBlanks = " \t\n\v\f";
constexpr size_t kTextPieceBytes = 64 * kKiB;

bool is_blank(std::string_view text) {
  return text.find_first_not_of(kBlanks) == std::string_view::npos;
}

std::string_view without_trailing_blanks(std::string_view text) {
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

bool has_json_name(std::string path) {
  for (char& letter : path) letter = static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
  Path name = path;
  if (std::set<Path>{".gz", ".zst", ".zstd"}.contains(name.extension())) name = name.stem();
  return std::set<Path>{".json", ".jsonl", ".ndjson"}.contains(name.extension());
}

/// An array of objects counts too: it is better refused than taken for prose.
bool looks_like_json(std::string_view start) {
  std::string opening;
  for (const char byte : start) {
    if (kBlanks.find(byte) == std::string_view::npos) opening += byte;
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

InputFormat detect_format(const std::string& path, std::string_view start) {
  if (looks_binary(start)) {
    refuse(
        "{} is not text: it is binary, UTF-16 without a byte-order mark, or packed with "
        "something other than gzip or zstd. Convert it, or insist with --input-format",
        input_name(path));
  }
  return has_json_name(path) || looks_like_json(start) ? InputFormat::kJsonLines
                                                       : InputFormat::kText;
}

}  // namespace

RecordReader::RecordReader(const CorpusSettings& settings) : settings_(settings) {
  // A mistyped last name should not come to light after hours.
  for (const std::string& path : settings.paths) check_readable(path);
}

std::optional<Record> RecordReader::next() {
  for (; file_ < settings_.paths.size(); ++file_) {
    if (!lines_) open_file();
    if (auto record = is_json_ ? next_json() : next_text()) return record;
    counts_.lines += lines_->line_number();
    lines_.reset();
  }
  return std::nullopt;
}

void RecordReader::open_file() {
  const std::string& path = settings_.paths[file_];
  const std::string_view start = lines_.emplace(path).preview();
  const bool is_detected = settings_.format == InputFormat::kAuto;
  is_json_ =
      (is_detected ? detect_format(path, start) : settings_.format) == InputFormat::kJsonLines;
  is_at_end_of_file_ = false;
  ++(is_json_ ? counts_.json_files : counts_.text_files);
  if (!is_json_ && !is_blank(start) && settings_.json_keys != CorpusSettings().json_keys) {
    refuse(
        "--json-keys cannot apply to {}, which is read as plain text; if it is JSON Lines, say "
        "--input-format jsonl",
        input_name(path));
  }
}

std::optional<Record> RecordReader::next_json() {
  while (const auto piece = lines_->next(kLongestJsonLine)) {
    if (!piece->starts_line) continue;
    if (!piece->ends_line)
      return Record{Record::Kind::kOversizedJson, "", file_, lines_->line_number()};
    if (!is_blank(piece->text)) {
      return Record{Record::Kind::kJson, std::string(piece->text), file_, lines_->line_number()};
    }
    ++counts_.blank_lines;
  }
  return std::nullopt;
}

std::optional<Record> RecordReader::next_text() {
  while (!is_at_end_of_file_ || !text_.empty()) {
    if (is_text_complete_ && text_.empty()) is_text_complete_ = is_text_begun_ = false;
    while (!is_text_complete_ && std::ssize(text_) <= settings_.max_document_bytes) {
      is_text_complete_ = !gather_text();
    }
    Record record = take_text();
    if (record.bytes.empty()) continue;
    if (std::exchange(is_text_begun_, true)) ++counts_.cuts;
    return record;
  }
  return std::nullopt;
}

/// Adds a line, or a part of one, to the document. Returns whether the document goes on.
bool RecordReader::gather_text() {
  const auto piece = lines_->next(kTextPieceBytes);
  is_at_end_of_file_ = !piece;
  if (!piece) return false;
  if (piece->starts_line && piece->ends_line) {
    const std::string_view content = without_trailing_blanks(piece->text);
    if (content.empty()) {
      ++counts_.blank_lines;
      if (settings_.separator.empty() && settings_.text_unit != TextUnit::kFile) return false;
      if (text_.empty()) return true;
    } else if (content == without_trailing_blanks(settings_.separator)) {
      ++counts_.separator_lines;
      return false;
    }
  }
  if (text_.empty()) text_line_ = lines_->line_number();
  text_ += piece->text;
  if (!piece->ends_line) return true;
  text_ += '\n';
  return settings_.text_unit != TextUnit::kLine;
}

/// Gives out the document, or as much as may be one, without the blank lines at its end.
Record RecordReader::take_text() {
  const std::string_view head = leading_words(text_, settings_.max_document_bytes);
  const std::string_view content = without_trailing_blanks(head);
  const size_t length = content.empty() ? 0 : head.find('\n', content.size());
  Record record{Record::Kind::kText, std::string(head.substr(0, length)), file_, text_line_};

  // The space or line end at a cut goes, like the line end after any other document.
  size_t used = head.size();
  if (used < text_.size() && (text_[used] == ' ' || text_[used] == '\n')) ++used;
  if (used < text_.size()) {
    text_line_ += std::ranges::count(std::string_view(text_).substr(0, used), '\n');
  }
  text_.erase(0, used);
  return record;
}

}  // namespace megalith
