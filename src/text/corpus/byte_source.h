// The bytes of a file, a pipe or standard input ("-"), in blocks of bounded size. gzip and zstd are
// recognised by their first bytes and unpacked; one that is damaged or cut short is refused.
// Zeros after the last stream, with which tapes and block devices pad a file, are ignored.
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

/// Refuses a path that open_bytes() would refuse, without disturbing a pipe.
void check_readable(const std::string& path);

/// Refuses the few lines that Git leaves in place of a large file that it has not downloaded.
void refuse_lfs_pointer(std::string_view name, std::string_view contents);

/// How messages name an input.
std::string input_name(const std::string& path);

}  // namespace megalith
