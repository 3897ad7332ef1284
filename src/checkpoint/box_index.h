// The boxes of one tensor, ordered so that those which touch some rows are found by bisection.
// A checkpoint stores the entries as they lie in memory, so a rank reads only the few that it
// needs.
#pragma once

#include <span>
#include <vector>

#include "base/shape.h"

namespace megalith {

struct IndexedBox {
  Box box;
  int64_t holder = 0;       ///< In a checkpoint, the rank that wrote it.
  int64_t max_row_end = 0;  ///< The row at which all the boxes up to this one have ended.
};

/// Sorts them by their first rows, and sets the reaches.
void order_boxes(std::span<IndexedBox> boxes);

/// Whether boxes that lie within a tensor are as order_boxes() leaves them, so that each is found.
bool are_ordered(std::span<const IndexedBox> boxes);

/// Those of some ordered boxes that share an element with `wanted`.
std::vector<IndexedBox> boxes_touching(std::span<const IndexedBox> boxes, const Box& wanted);

/// Whether they cover a tensor exactly once.
bool is_tiling(std::span<const IndexedBox> boxes, Shape shape);

/// An empty box lies within nothing.
bool lies_within(const Box& box, Shape shape);

}  // namespace megalith
