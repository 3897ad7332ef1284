// Reductions.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "kernels/exact_sum.h"
#include "kernels/launch.h"

namespace megalith {

/// The sum of each column: a bias's gradient.
struct SumColumns {
  Tensor x;          ///< [tokens, features]
  Destination sums;  ///< fp32 [1, features]

  MEGALITH_KERNEL;
};

/// Raises each element of a row to the largest of its column. NaN is ignored.
struct MaxColumns {
  Tensor x;        ///< fp32 [rows, columns]
  Tensor largest;  ///< fp32 [1, columns]

  MEGALITH_KERNEL;
};

/// Adds all the elements, or their squares, to a total. Infinities and NaN reach the total.
struct SumAll {
  Tensor x;
  bool squares = false;
  Tensor total;  ///< fp64 [1, 1], or an exact sum.

  /// The kernel that runs instead if the total is an exact sum.
  std::optional<AddExactly> exactly() const;

  MEGALITH_KERNEL;
};

/// Adds statistics of the elements' magnitudes to a row of totals.
struct SumMagnitudes {
  /// The last is not a sum but a maximum.
  enum Total { kSquares, kMagnitudes, kRoots, kNonZeros, kLargest, kTotals };

  Tensor x;
  Tensor totals;  ///< fp64 [1, kTotals]

  MEGALITH_KERNEL;
};

/// The sum of each column of a small table, from the first row to the last.
struct SumTable {
  Tensor table;  ///< fp64 [rows, columns]
  Tensor sums;   ///< fp64 [1, columns]

  MEGALITH_KERNEL;
};

/// A new fp64 tensor of zeros.
inline Tensor zero_totals(Device& device, Shape shape) {
  Tensor totals = device.empty(DType::kF64, shape);
  device.upload(std::vector<double>(shape.size()).data(), totals);
  return totals;
}

/// For collectives on the host: adds `count` elements of two or more terms on the calling thread,
/// in the order given and in fp32 (fp64 and int64 in their own type), and rounds once. `sum` may be
/// one of the terms.
void add_in_order(std::span<std::byte* const> terms, std::byte* sum, DType type, int64_t count);

}  // namespace megalith
