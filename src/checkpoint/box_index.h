// The boxes of one tensor, ordered so that those which touch some rows are found by bisection.
// A checkpoint stores the entries as they lie in memory, so a rank reads only the few that it
// needs.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "base/shape.h"

namespace megalith {

struct IndexedBox {
  Box box;
  int64_t holder = 0;       ///< In a checkpoint, the number of its file or part.
  int64_t max_row_end = 0;  ///< The largest end row of this box and all before it.
  int64_t offset = 0;       ///< Of its bytes in its file.
  int64_t type = 0;         ///< Of its elements, as in manifest.h.
};

/// Ordered boxes, which may be read from a file one at a time.
struct BoxEntries {
  size_t count = 0;
  std::function<IndexedBox(size_t)> at;
};

/// Sorts the boxes by their first row, and sets `max_row_end`.
void order_boxes(std::span<IndexedBox> boxes);

/// Whether the boxes are as order_boxes() leaves them, which boxes_touching() requires.
bool are_ordered(std::span<const IndexedBox> boxes);

/// The boxes that overlap `wanted`.
std::vector<IndexedBox> boxes_touching(std::span<const IndexedBox> boxes, const Box& wanted);
std::vector<IndexedBox> boxes_touching(const BoxEntries& boxes, const Box& wanted);

/// Whether the boxes cover a tensor exactly once. It takes O(n log n) for n boxes.
bool is_tiling(std::span<const IndexedBox> boxes, Shape shape);

/// Boxes cover another exactly once if their sums add up to its own, and otherwise do so with a
/// chance of 2^-64. Unlike is_tiling(), this needs no list of all the boxes.
uint64_t corner_sum(const Box& box);

/// False for an empty box.
bool lies_within(const Box& box, Shape shape);

}  // namespace megalith
