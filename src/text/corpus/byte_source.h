// The bytes of a file, a pipe or standard input ("-"), in blocks of bounded size. gzip and zstd are
// detected by their magic numbers and decompressed; damaged or truncated data is refused. Zero
// padding after the last stream, as from tapes and block devices, is ignored.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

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

/// How messages name an input.
std::string input_name(const std::string& path);

/// Refuses the file if this build cannot read Parquet, or if it is a pipe.
void check_parquet_is_readable(const std::string& path);

/// An object with these keys for each row. Reading refuses a damaged file or a missing column.
std::unique_ptr<ByteSource> open_parquet(const std::string& path,
                                         const std::vector<std::string>& columns);

}  // namespace megalith
