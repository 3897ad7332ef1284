// Cuts the input files into records, each of which will be one document: a line of JSON, not yet
// parsed, a row of a table, a molecule, or a stretch of plain text. Parquet comes as JSON.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "text/corpus/corpus.h"
#include "text/corpus/json_array.h"
#include "text/corpus/line_reader.h"
#include "text/corpus/smiles_table.h"
#include "text/corpus/table_reader.h"

namespace megalith {

struct Record {
  enum class Kind { kText, kJson, kFields, kChat, kBad };

  Kind kind = Kind::kText;
  std::string bytes;                ///< For a bad line, the error message.
  size_t file = 0;                  ///< An index into the paths.
  int64_t line = 0;                 ///< Where it starts.
  bool is_row = false;              ///< Of Parquet or of a JSON array.
  bool is_first = false;            ///< Of its file.
  std::vector<std::string> fields;  ///< Of a row of CSV, by key.
};

class RecordReader {
 public:
  explicit RecordReader(const CorpusSettings& settings);

  std::optional<Record> next();

  const CorpusCounts& counts() const { return counts_; }

 private:
  void open_file();
  InputFormat open_lines(const std::string& path);
  InputFormat open_chats(const std::string& path);
  std::optional<Record> next_in_file();
  std::optional<Record> next_in_array();
  std::optional<Record> next_row();
  std::optional<Record> next_line();
  std::optional<Record> read_molecule(std::string_view line);
  Record whole_line(Record::Kind kind, std::string bytes) const;
  std::optional<Record> next_text();
  bool gather_text();
  Record take_text();

  const CorpusSettings& settings_;
  CorpusCounts counts_;
  size_t file_ = 0;
  std::optional<LineReader> lines_;
  InputFormat format_ = InputFormat::kText;
  std::optional<TableReader> table_;
  std::optional<JsonArrayReader> array_;
  SmilesTable molecules_;
  bool is_at_start_of_file_ = false;
  bool is_at_end_of_file_ = false;
  bool has_stopped_ = false;

  std::string text_;  // The part of a plain text document that is read and not yet given out.
  int64_t text_line_ = 0;
  bool is_text_complete_ = false;  // Its end has been read.
  bool is_text_begun_ = false;     // A part of it has been given out.
};

}  // namespace megalith
