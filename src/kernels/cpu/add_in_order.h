// The sum that a reduction takes of the ranks' terms, in host memory and on the calling thread.
#pragma once

#include <cstddef>
#include <span>

#include "base/dtype.h"

namespace megalith {

/// Adds `count` elements of two or more terms in the order given, in fp32 (fp64 for fp64), and
/// rounds once. `sum` may be one of the terms.
void add_in_order(std::span<std::byte* const> terms, std::byte* sum, DType type, int64_t count);

}  // namespace megalith
