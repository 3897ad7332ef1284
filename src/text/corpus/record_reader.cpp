#include "text/corpus/record_reader.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/limits.h"
#include "text/chat/chat_template.h"
#include "text/corpus/byte_source.h"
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

}  // namespace

RecordReader::RecordReader(const CorpusSettings& settings) : settings_(settings) {
  // Check every path now, so that a mistake in the last one is not found hours later.
  for (const std::string& path : settings.paths) {
    check_readable(path);
    const bool is_detected = settings.format == InputFormat::kAuto;
    if ((is_detected ? format_by_name(path) : settings.format) == InputFormat::kParquet) {
      check_parquet_is_readable(path);
    }
  }
}

std::optional<Record> RecordReader::next() {
  for (; file_ < settings_.paths.size() && !has_stopped_; ++file_) {
    if (!lines_) open_file();
    if (auto record = next_in_file()) {
      record->is_first = std::exchange(is_at_start_of_file_, false);
      return record;
    }
    if (!table_) counts_.lines += array_ ? array_->count() : lines_->line_number();
    array_.reset();
    table_.reset();
    lines_.reset();
  }
  return std::nullopt;
}

std::optional<Record> RecordReader::next_in_file() {
  if (table_) return next_row();
  if (array_) return next_in_array();
  return format_ == InputFormat::kText ? next_text() : next_line();
}

void RecordReader::open_file() {
  using enum InputFormat;
  const std::string& path = settings_.paths[file_];
  format_ = settings_.is_chat ? open_chats(path) : open_lines(path);
  if (format_ == kTable) table_.emplace(*lines_, settings_.json_keys, input_name(path));
  is_at_start_of_file_ = true;
  is_at_end_of_file_ = false;
  molecules_ = {};
  counts_ += {.json_files = format_ == kJsonLines,
              .text_files = format_ == kText,
              .parquet_files = format_ == kParquet,
              .smiles_files = format_ == kSmiles,
              .table_files = format_ == kTable};
  const bool has_keys = format_ == kJsonLines || format_ == kParquet || format_ == kTable;
  if (!has_keys && !is_blank(lines_->preview()) &&
      settings_.json_keys != CorpusSettings().json_keys) {
    refuse(
        "--json-keys cannot apply to {}, which is read as plain text; if it is JSON Lines or a "
        "table, give --input-format jsonl or csv",
        input_name(path));
  }
}

InputFormat RecordReader::open_lines(const std::string& path) {
  using enum InputFormat;
  const std::string_view start = lines_.emplace(path).preview();
  if (settings_.format != kAuto && settings_.format != kParquet) return settings_.format;
  const InputFormat format =
      settings_.format == kAuto ? detect_format(path, start, settings_.json_keys) : kParquet;
  if (format == kParquet) lines_.emplace(path, open_parquet(path, settings_.json_keys));
  const bool is_unkeyed = format == kText || (format == kTable && !settings_.names_keys);
  return is_unkeyed && settings_.text_is_smiles ? kSmiles : format;
}

InputFormat RecordReader::open_chats(const std::string& path) {
  using enum InputFormat;
  const std::string_view start = lines_.emplace(path).preview();
  const InputFormat format = settings_.format == kAuto
                                 ? detect_format(path, start, settings_.json_keys)
                                 : settings_.format;
  if (format == kParquet) {
    const std::string& key = settings_.chat_key;
    std::vector<std::string> columns{"--any"};
    columns.insert(columns.end(), kConversationKeys.begin(), kConversationKeys.end());
    if (!key.empty() && std::ranges::count(columns, key) == 0) columns.push_back(key);
    lines_.emplace(path, open_parquet(path, columns));
    return format;
  }
  if (format != kJsonLines && (format != kText || settings_.format == kText))
    refuse("--chat reads JSON and Parquet, and {} is neither", input_name(path));
  if (const size_t first = start.find_first_not_of(kBlanks);
      first != std::string_view::npos && start[first] == '[') {
    array_.emplace(*lines_, input_name(path));
  }
  return kJsonLines;
}

std::optional<Record> RecordReader::next_in_array() {
  std::optional<std::string> object = array_->next();
  if (!object) return std::nullopt;
  return Record{Record::Kind::kChat, std::move(*object), file_, array_->count(), true};
}

std::optional<Record> RecordReader::next_row() {
  using enum TableRow::Kind;
  while (std::optional<TableRow> row = table_->next()) {
    counts_ +=
        {.lines = 1, .blank_lines = row->kind == kBlank, .header_lines = row->kind == kHeader};
    if (row->kind == kBlank || row->kind == kHeader) continue;
    return Record{.kind = row->kind == kBad ? Record::Kind::kBad : Record::Kind::kFields,
                  .bytes = std::move(row->problem),
                  .file = file_,
                  .line = row->line,
                  .fields = std::move(row->fields)};
  }
  return std::nullopt;
}

std::optional<Record> RecordReader::next_line() {
  while (const auto piece = lines_->next(kMaxLineBytes)) {
    if (!piece->starts_line) continue;
    if (!piece->ends_line) {
      // Unless bad lines are skipped, stop here: the end of this line may never come.
      has_stopped_ = !settings_.skip_bad_lines;
      return whole_line(Record::Kind::kBad,
                        fmt::format("it is longer than {} MiB", kMaxLineBytes / kMiB));
    }
    if (is_blank(piece->text)) {
      ++counts_.blank_lines;
    } else if (format_ != InputFormat::kSmiles) {
      const Record::Kind kind = settings_.is_chat ? Record::Kind::kChat : Record::Kind::kJson;
      return whole_line(kind, std::string(piece->text));
    } else if (auto record = read_molecule(piece->text)) {
      return record;
    }
  }
  return std::nullopt;
}

std::optional<Record> RecordReader::read_molecule(std::string_view line) {
  // A spreadsheet saves an empty row as its separators.
  if (line.find_first_not_of(" \t,;\"") == std::string_view::npos) {
    ++counts_.blank_lines;
  } else if (const auto molecule = molecules_.molecule_of(line); !molecule) {
    ++counts_.header_lines;
  } else if (looks_like_smiles(*molecule)) {
    return whole_line(Record::Kind::kText, *molecule);
  } else {
    return whole_line(Record::Kind::kBad,
                      fmt::format("'{}' is not SMILES (a molecule comes first on its line, or "
                                  "in a column named smiles)",
                                  truncate_at_word(*molecule, 60)));
  }
  return std::nullopt;
}

Record RecordReader::whole_line(Record::Kind kind, std::string bytes) const {
  return {kind, std::move(bytes), file_, lines_->line_number(), format_ == InputFormat::kParquet};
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

/// Adds a line, or a part of one, to the document. Returns whether the document continues.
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

/// Returns the document, up to the size limit, without trailing blank lines.
Record RecordReader::take_text() {
  const std::string_view head = truncate_at_word(text_, settings_.max_document_bytes);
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
