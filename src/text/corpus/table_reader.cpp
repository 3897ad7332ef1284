#include "text/corpus/table_reader.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "base/error.h"
#include "base/limits.h"
#include "text/tokenizers/normalizers.h"
#include "text/utf8.h"

namespace megalith {
namespace {

constexpr std::string_view kDelimiters = "\t,;|";
constexpr size_t kMaxTitleLines = 10;
constexpr size_t kMaxHeaderBytes = 64 * kKiB;

/// Stands for the delimiter of a table with one column. No line holds it.
constexpr char kNoDelimiter = '\n';

/// Cuts the lines of one row into fields.
class FieldSplitter {
 public:
  FieldSplitter(char delimiter, bool is_padded) : delimiter_(delimiter), is_padded_(is_padded) {}

  /// Returns false if text follows a closing quote.
  bool add_line(std::string_view line) {
    if (is_open_) fields.back() += '\n';
    while (true) {
      if (!(is_open_ ? read_quoted(line) : read_field(line))) return false;
      if (line.empty()) return true;
      line.remove_prefix(is_padded_ && line.substr(1).starts_with(' ') ? 2 : 1);
    }
  }

  /// Whether the last field's quote is still open, so that the row continues in the next line.
  bool is_open() const { return is_open_; }

  std::vector<std::string> fields;

 private:
  /// These two consume one field of `line`, up to the delimiter that follows it.
  bool read_field(std::string_view& line) {
    const std::string_view whole = line;
    fields.emplace_back();
    if (const size_t start = line.find_first_not_of(' ');
        start != std::string_view::npos && line[start] == '"') {
      line.remove_prefix(start + 1);
      if (read_quoted(line)) return true;
      // Without commas to protect, many programs quote nothing, and a text may start with a quote.
      if (delimiter_ != '\t' && delimiter_ != kNoDelimiter) return false;
    }
    fields.back() = whole.substr(0, whole.find(delimiter_));
    line = whole.substr(fields.back().size());
    return true;
  }

  bool read_quoted(std::string_view& line) {
    while (true) {
      const size_t quote = line.find('"');
      fields.back() += line.substr(0, quote);
      is_open_ = quote == std::string_view::npos;
      line.remove_prefix(is_open_ ? line.size() : quote + 1);
      if (!line.starts_with('"')) break;
      fields.back() += '"';
      line.remove_prefix(1);
    }
    line.remove_prefix(std::min(line.find_first_not_of(' '), line.size()));
    return line.empty() || line[0] == delimiter_;
  }

  char delimiter_;
  bool is_padded_;
  bool is_open_ = false;
};

/// Whether a space follows each delimiter, and so belongs to it.
bool is_padded(std::string_view header, char delimiter) {
  for (size_t at = 0; (at = header.find(delimiter, at)) != std::string_view::npos;) {
    if (!header.substr(++at).starts_with(' ')) return false;
  }
  return true;
}

/// None if its quotes are broken.
std::vector<std::string> header_fields(std::string_view line, char delimiter) {
  FieldSplitter splitter(delimiter, is_padded(line, delimiter));
  if (line.size() > kMaxHeaderBytes || !splitter.add_line(line) || splitter.is_open()) return {};
  return std::move(splitter.fields);
}

std::string folded_name(std::string_view name) {
  return to_lower_case(trim_end(trim_start(repair_utf8(name))));
}

/// The columns with exactly this name, or else those that differ only in case or outer spaces.
std::vector<size_t> columns_named(const std::vector<std::string>& header, const std::string& key) {
  std::vector<size_t> exact;
  std::vector<size_t> similar;
  for (size_t column = 0; column < header.size(); ++column) {
    if (header[column] == key) exact.push_back(column);
    if (folded_name(header[column]) == folded_name(key)) similar.push_back(column);
  }
  return exact.empty() ? similar : exact;
}

bool is_blank_field(const std::string& field) {
  return field.find_first_not_of(" \t") == std::string::npos;
}

/// Whether a line above `row` is the table's header, and no title: it fills as many fields, or
/// every column but the first, which pandas leaves without a name.
bool is_header_of(const std::vector<std::string>& above, const std::vector<std::string>& row) {
  const auto filled = [](const std::vector<std::string>& fields) {
    return std::ranges::count_if(fields, std::not_fn(is_blank_field));
  };
  if (filled(above) < 2) return false;
  return filled(above) == filled(row) ||
         (above.size() == row.size() &&
          std::none_of(above.begin() + 1, above.end(), is_blank_field));
}

std::string excerpt_of_line(std::string_view line) {
  return repair_utf8(truncate_at_word(line, 200));
}

}  // namespace

bool is_table_header(std::string_view line, const std::vector<std::string>& keys) {
  return std::ranges::any_of(kDelimiters, [&](char delimiter) {
    const std::vector<std::string> names = header_fields(line, delimiter);
    const auto is_named = [&](const std::string& key) {
      return std::ranges::any_of(names, [&](const std::string& name) {
        return to_lower_case(repair_utf8(name)) == to_lower_case(repair_utf8(key));
      });
    };
    // Prose has a space after its commas.
    return names.size() > 1 && !is_padded(line, delimiter) && std::ranges::all_of(keys, is_named);
  });
}

TableReader::TableReader(LineReader& lines, const std::vector<std::string>& keys, std::string name)
    : lines_(lines), keys_(keys), name_(std::move(name)) {}

std::optional<TableRow> TableReader::next() {
  const std::optional<std::string_view> line = next_line();
  if (!line && header_.empty() && !titles_.empty()) refuse_without_header();
  if (!line) return std::nullopt;
  if (line->find_first_not_of(" \t") == std::string_view::npos) return {{TableRow::Kind::kBlank}};
  if (!header_.empty()) return read_row(*line);
  if (!read_header(*line)) {
    titles_.emplace_back(line->substr(0, kMaxHeaderBytes));
    if (titles_.size() > kMaxTitleLines) refuse_without_header();
  } else if (!titles_.empty()) {
    note("{}: the header is on line {}, and the lines above it are left out", name_,
         lines_.line_number());
  }
  return {{TableRow::Kind::kHeader}};
}

std::optional<std::string_view> TableReader::next_line() {
  const auto piece = lines_.next(kMaxLineBytes);
  if (!piece) return std::nullopt;
  if (!piece->ends_line) {
    refuse("{}, line {}: it is longer than {} MiB", name_, lines_.line_number(),
           kMaxLineBytes / kMiB);
  }
  return piece->text;
}

bool TableReader::read_header(std::string_view line) {
  for (const char delimiter : kDelimiters) {
    std::vector<std::string> names = header_fields(line, delimiter);
    const auto is_absent = [&](const std::string& key) {
      return columns_named(names, key).empty();
    };
    if (std::ranges::any_of(keys_, is_absent)) continue;
    for (const std::string& title : titles_) {
      if (!is_header_of(header_fields(title, delimiter), names)) continue;
      refuse(
          "{} is a table whose header '{}' lacks the column \"{}\". Name its column of text with "
          "--json-keys or, if the header is on line {}, delete the lines above that",
          name_, excerpt_of_line(title), fmt::join(keys_, "\" or \""), lines_.line_number());
    }
    for (const std::string& key : keys_) {
      const std::vector<size_t> columns = columns_named(names, key);
      if (columns.size() > 1) {
        refuse("{} has {} columns named \"{}\" (--json-keys); rename all but one", name_,
               columns.size(), key);
      }
      columns_.push_back(columns[0]);
    }
    delimiter_ = names.size() > 1 ? delimiter : kNoDelimiter;
    is_padded_ = is_padded(line, delimiter);
    header_ = std::move(names);
    return true;
  }
  return false;
}

void TableReader::refuse_without_header() const {
  refuse(
      "{} is a table, and no header has the column \"{}\"; its first line is '{}'. Name its "
      "column of text with --json-keys, or read whole lines with --input-format text",
      name_, fmt::join(keys_, "\" and \""), excerpt_of_line(titles_[0]));
}

TableRow TableReader::read_row(std::string_view line) {
  using enum TableRow::Kind;
  const int64_t first_line = lines_.line_number();
  const auto bad = [&](std::string problem) {
    if (lines_.line_number() > first_line) {
      problem += fmt::format(" (quotes carry this row on to line {})", lines_.line_number());
    }
    return TableRow{kBad, {}, std::move(problem), first_line};
  };
  // Tab-separated files often quote nothing, and then each line is a row, whatever it starts with.
  const auto is_unquoted_row = [&](std::string_view text) {
    return delimiter_ == '\t' && std::ranges::count(text, '\t') + 1 == std::ssize(header_);
  };
  bool may_be_unquoted = is_unquoted_row(line);
  FieldSplitter splitter(delimiter_, is_padded_);
  for (int64_t bytes = 0;;) {
    if (!splitter.add_line(line)) {
      return bad("text follows a closing quote; a quote inside quotes is written twice");
    }
    if (!splitter.is_open()) break;
    bytes += std::ssize(line) + 1;
    const auto more = bytes <= kMaxLineBytes ? next_line() : std::nullopt;
    if (!more) {
      refuse("{}, line {}: a quote opens in this row, and is still open on line {}", name_,
             first_line, lines_.line_number());
    }
    line = *more;
    if (may_be_unquoted && is_unquoted_row(line)) {
      refuse(
          "{}, line {}: a quote opens in this row, and line {} may be a row of its own or more of "
          "the quoted field. If the quote is part of the text, put its field in quotes and write "
          "it twice; otherwise save the table as CSV or JSON Lines",
          name_, first_line, lines_.line_number());
    }
    may_be_unquoted = may_be_unquoted && line.find_first_not_of(" \t") == std::string_view::npos;
  }
  std::vector<std::string>& fields = splitter.fields;
  if (std::ranges::all_of(fields, is_blank_field)) return {kBlank};
  if (fields == header_ && header_.size() > 1) return {kHeader};
  if (fields.size() != header_.size()) {
    return bad(
        fmt::format("the header has {} fields and this row has {}; a field with a delimiter or a "
                    "line end in it needs double quotes",
                    header_.size(), fields.size()));
  }
  TableRow row{.line = first_line};
  for (const size_t column : columns_) row.fields.push_back(fields[column]);
  return row;
}

}  // namespace megalith
