// The rows of a Parquet file as JSON Lines, from the program megalith-parquet beside this one.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "text/corpus/byte_source.h"

namespace megalith {

/// Refuses the file if this build cannot read Parquet, or if it is a pipe.
void check_parquet_is_readable(const std::string& path);

/// An object with these keys for each row. Reading refuses a damaged file or a missing column.
std::unique_ptr<ByteSource> open_parquet(const std::string& path,
                                         const std::vector<std::string>& columns);

}  // namespace megalith
