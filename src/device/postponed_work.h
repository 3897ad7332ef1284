// Work that computes a tensor a chunk of rows at a time, and that has yet to be queued on its
// device. An op that processes that tensor's rows independently may take the steps over, and
// interleave them with its own. For any other op they run first, as if never postponed.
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

/// Null if `x` is null.
inline Tensor rows_of_chunk(const Tensor& x, const Share& chunk) {
  if (!x) return {};
  const Extent rows = chunk.of(x.rows());
  return x.row_range(rows.first, rows.count);
}

}  // namespace megalith
