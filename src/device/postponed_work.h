// Work that computes a tensor a chunk of rows at a time, and that has yet to be queued on its
// device. Whoever treats each row of that tensor by itself may take the steps over, and interleave
// them with its own. Anyone else has them run first, as if they had never been postponed.
#pragma once

#include <functional>

#include "base/share.h"
#include "device/tensor.h"

namespace megalith {

struct PostponedWork {
  Tensor result;
  int64_t chunks = 0;
  /// Completes rows_of_chunk() of the result. It is called once for each chunk, in order.
  std::function<void(int64_t chunk)> step;

  explicit operator bool() const { return chunks > 0; }
};

/// No tensor for no tensor.
inline Tensor rows_of_chunk(const Tensor& x, const Share& chunk) {
  if (!x) return {};
  const Extent rows = chunk.of(x.rows());
  return x.row_range(rows.first, rows.count);
}

}  // namespace megalith
