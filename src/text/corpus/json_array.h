// The objects of a file that is one JSON array, as Alpaca's and ShareGPT's are, one at a time.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "text/corpus/line_reader.h"

namespace megalith {

class JsonArrayReader {
 public:
  /// `name` is for errors. Nothing must have been read from `lines`.
  JsonArrayReader(LineReader& lines, std::string name) : lines_(lines), name_(std::move(name)) {}

  /// The text of the next object, of which only the brackets and quotes are checked. Refuses an
  /// array that is cut off or has other items, since nothing tells where the next object begins.
  std::optional<std::string> next();

  /// How many objects have been read.
  int64_t count() const { return count_; }

 private:
  std::optional<char> next_byte();
  std::string read_object();
  [[noreturn]] void refuse_array() const;

  LineReader& lines_;
  std::string name_;
  LineReader::Piece piece_{.ends_line = false};
  bool is_open_ = false;
  int64_t count_ = 0;
};

}  // namespace megalith
