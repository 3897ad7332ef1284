// Reading a mapped page raises SIGBUS if the file was truncated or its file system fails. These
// turn that into an error. Any thread may call them. The first call installs a handler, which
// passes every other SIGBUS on to the one that it replaces.
#pragma once

#include <string>
#include <string_view>

#include "base/files.h"

namespace megalith {

/// std::memcpy, but false if a page of the source is gone.
[[nodiscard]] bool copy_mapped_bytes(void* to, const char* from, size_t size);

/// Copies bytes of the mapped file `path`, or refuses as a read() that ends in EIO would.
void read_mapped(const Path& path, std::string_view bytes, void* to);
std::string read_mapped(const Path& path, std::string_view bytes);

}  // namespace megalith
