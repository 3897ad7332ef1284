// Makes a document of a record, on one thread.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/error.h"
#include "text/corpus/corpus.h"
#include "text/corpus/record_reader.h"

namespace megalith {

/// An error that every line of the file will have, so that --skip-bad-lines would not help.
class WrongFormatError : public InputError {
 public:
  using InputError::InputError;
};

class RecordParser {
 public:
  explicit RecordParser(const std::vector<std::string>& keys);
  ~RecordParser();

  /// Valid while the record lives and until the next call. Refuses a bad line with the reason
  /// alone. JSON is checked in its structure and in the values of the keys; so a NaN or a huge
  /// number elsewhere in the object does no harm.
  const Document& parse(Record& record);

  /// Whether the last record was plain text in which bytes had to be replaced by U+FFFD.
  bool has_repaired() const { return has_repaired_; }

 private:
  struct JsonParser;

  void parse_json(Record& record);
  void read_fields(const Record& record);

  const std::vector<std::string>& keys_;
  std::unique_ptr<JsonParser> json_;
  Document document_;
  bool has_repaired_ = false;
};

}  // namespace megalith
