// The lines of a text file, however it was saved: with or without a byte-order mark, as UTF-8 or
// UTF-16, with LF, CRLF or CR, with or without a last line end. UTF-8 is passed on unchecked.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/unicode.h"
#include "text/corpus/byte_source.h"

namespace megalith {

class LineReader {
 public:
  /// A line without its line end, or a part of a long one. Valid until the next call.
  struct Piece {
    std::string_view text;
    bool starts_line = true;
    bool ends_line = true;
  };

  explicit LineReader(const std::string& path) : LineReader(path, open_bytes(path)) {}
  LineReader(const std::string& path, std::unique_ptr<ByteSource> source);

  /// Before the first next(): how the text starts.
  std::string_view preview() const { return text_; }

  /// At most `most` bytes; nullopt at the end of the file.
  std::optional<Piece> next(size_t most);

  /// Of the last piece, counted from 1.
  int64_t line_number() const { return line_number_; }

 private:
  bool read_more();
  void append_block(std::string_view bytes);
  void append_text(std::string_view text);

  std::unique_ptr<ByteSource> source_;
  std::optional<Utf16Decoder> utf16_;
  bool follows_carriage_return_ = false;
  std::string text_;  // Every line end in it is LF.
  size_t position_ = 0;
  bool is_inside_line_ = false;
  int64_t line_number_ = 0;
};

}  // namespace megalith
