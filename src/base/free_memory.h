// How much more memory this process could take without swapping, and without being killed for it.
#pragma once

#include <cstdint>

#include "base/files.h"

namespace megalith {

/// The least that the machine or any control group around the process has left. Cached files count
/// as free. `root` holds `proc` and `sys`.
int64_t free_memory_bytes(const Path& root = "/");

}  // namespace megalith
