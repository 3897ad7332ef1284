// The rows of a CSV or tab-separated file, as RFC 4180 and spreadsheets write them: a field in
// double quotes may hold delimiters, line ends and doubled quotes. The header names the columns,
// and so tells which delimiter the file has.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/corpus/line_reader.h"

namespace megalith {

struct TableRow {
  enum class Kind { kData, kBlank, kHeader, kBad };

  Kind kind = Kind::kData;
  std::vector<std::string> fields;  ///< One for each key.
  std::string problem;              ///< Of a bad row.
  int64_t line = 0;                 ///< Where it starts.
};

/// Whether the line has several fields, and every key is exactly one of them.
bool is_table_header(std::string_view line, const std::vector<std::string>& keys);

class TableReader {
 public:
  /// `lines` and `keys` must outlive it. `name` is the file's, for messages.
  TableReader(LineReader& lines, const std::vector<std::string>& keys, std::string name);

  /// Titles above the header, and the header's repetitions, count as headers. Refuses a file
  /// without a column for each key, and a row that is too long.
  std::optional<TableRow> next();

 private:
  std::optional<std::string_view> next_line();
  bool read_header(std::string_view line);
  [[noreturn]] void refuse_without_header() const;
  TableRow read_row(std::string_view line);

  LineReader& lines_;
  const std::vector<std::string>& keys_;
  std::string name_;
  std::vector<std::string> titles_;  // The lines before the header that are not blank.
  std::vector<std::string> header_;
  std::vector<size_t> columns_;  // By key.
  char delimiter_ = ',';
  bool is_padded_ = false;
};

}  // namespace megalith
