// How --split divides each token file into training, validation and test data, as Megatron does.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "base/share.h"

namespace megalith {

enum class Split { kTrain, kValidation, kTest };

/// The three relative sizes, in the order of Split.
using SplitShares = std::array<double, 3>;

/// "training", "validation" or "test".
std::string_view name_of(Split split);

/// The sequences of one split, out of `count`. Splits are contiguous and may be empty.
Extent extent_of_split(const SplitShares& shares, Split split, int64_t count);

}  // namespace megalith
