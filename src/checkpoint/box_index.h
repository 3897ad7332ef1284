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
  int64_t max_row_end = 0;  ///< The largest end row of this box and all before it.
};

/// Sorts the boxes by their first row, and sets `max_row_end`.
void order_boxes(std::span<IndexedBox> boxes);

/// Whether the boxes are as order_boxes() leaves them, which boxes_touching() requires.
bool are_ordered(std::span<const IndexedBox> boxes);

/// The boxes that overlap `wanted`.
std::vector<IndexedBox> boxes_touching(std::span<const IndexedBox> boxes, const Box& wanted);

/// Whether the boxes cover a tensor exactly once. It takes O(n log n) for n boxes.
bool is_tiling(std::span<const IndexedBox> boxes, Shape shape);

/// False for an empty box.
bool lies_within(const Box& box, Shape shape);

}  // namespace megalith
