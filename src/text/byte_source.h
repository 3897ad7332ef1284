// The bytes of a file, a pipe or standard input ("-"), in blocks of bounded size. gzip and zstd are
// recognised by their first bytes and unpacked; one that is damaged or cut short is refused.
#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace megalith {

class ByteSource {
 public:
  virtual ~ByteSource() = default;

  /// The next block, valid until the next call; empty at the end.
  virtual std::string_view next() = 0;
};

std::unique_ptr<ByteSource> open_bytes(const std::string& path);

/// Refuses a path that open_bytes() could not open, without disturbing a pipe.
void check_readable(const std::string& path);

/// How messages name an input.
std::string input_name(const std::string& path);

}  // namespace megalith
