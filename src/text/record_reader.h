// Cuts the input files into records, each of which will be one document: a line of JSON, not yet
// parsed, or a stretch of plain text.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "text/corpus.h"
#include "text/line_reader.h"

namespace megalith {

struct Record {
  enum class Kind { kText, kJson, kOversizedJson };

  Kind kind = Kind::kText;
  std::string bytes;
  size_t file = 0;   ///< An index into the paths.
  int64_t line = 0;  ///< Where it starts.
};

/// A longer line of JSON is a bad one, so that a file without line ends cannot use up the memory.
inline constexpr int64_t kLongestJsonLine = 256 * kMiB;

struct InputCounts {
  int64_t json_files = 0;
  int64_t text_files = 0;
  int64_t lines = 0;
  int64_t blank_lines = 0;
  int64_t separator_lines = 0;
  int64_t cuts = 0;  ///< Of plain text documents that were too long.
};

class RecordReader {
 public:
  explicit RecordReader(const CorpusSettings& settings);

  std::optional<Record> next();

  const InputCounts& counts() const { return counts_; }

 private:
  void open_file();
  std::optional<Record> next_json();
  std::optional<Record> next_text();
  bool gather_text();
  Record take_text();

  const CorpusSettings& settings_;
  InputCounts counts_;
  size_t file_ = 0;
  std::optional<LineReader> lines_;
  bool is_json_ = false;
  bool is_at_end_of_file_ = false;

  std::string text_;  // The part of a plain text document that is read and not yet given out.
  int64_t text_line_ = 0;
  bool is_text_complete_ = false;  // Its end has been read.
  bool is_text_begun_ = false;     // A part of it has been given out.
};

}  // namespace megalith
