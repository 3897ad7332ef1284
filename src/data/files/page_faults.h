// Reads memory that maps a file. A page that the file has lost, or that its file system cannot
// deliver, raises SIGBUS, which would otherwise end the process without a word.
#pragma once

#include <cstddef>

namespace megalith {

/// std::memcpy, but false if a page of the source is gone. Any thread may call it. The first call
/// installs a handler, which passes every other SIGBUS on to the one that it replaces.
[[nodiscard]] bool copy_mapped_bytes(void* to, const char* from, size_t size);

}  // namespace megalith
