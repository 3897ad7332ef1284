#include "data/data_settings.h"

#include <algorithm>

namespace megalith {

std::string_view name_of(Split split) {
  constexpr std::array<std::string_view, 3> kNames = {"training", "validation", "test"};
  return kNames[static_cast<size_t>(split)];
}

Extent extent_of_split(const SplitShares& shares, Split split, int64_t count) {
  const double total = shares[0] + shares[1] + shares[2];
  // Ties round to even, as in Python. The training split absorbs what rounding gains or loses.
  const auto size = [&](size_t index) { return std::llrint(shares[index] / total * count); };
  const int64_t test = std::max<int64_t>(count - size(2), 0);
  const int64_t validation = std::max<int64_t>(test - size(1), 0);
  const std::array<int64_t, 4> bounds = {0, validation, test, count};
  const auto index = static_cast<size_t>(split);
  return Extent::between(bounds[index], bounds[index + 1]);
}

}  // namespace megalith
