// Host memory for data on its way between ranks, and the sum that a reduction takes of it.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "base/dtype.h"

namespace megalith {

/// For an Arena.
std::shared_ptr<std::byte> reserve_host_memory(int64_t bytes);

/// Adds `count` elements of each term in the order given, in fp32 (fp64 for fp64), and rounds once.
/// `sum` may be one of the terms.
void add_in_order(std::span<const std::byte* const> terms, std::byte* sum, DType type,
                  int64_t count);

}  // namespace megalith
