#include "checkpoint/tiling.h"

#include <algorithm>
#include <map>
#include <utility>

namespace megalith {

bool lies_within(const Box& box, Shape shape) {
  return box.row >= 0 && box.column >= 0 && box.shape.rows > 0 && box.shape.columns > 0 &&
         box.row <= shape.rows && box.shape.rows <= shape.rows - box.row &&
         box.column <= shape.columns && box.shape.columns <= shape.columns - box.column;
}

bool is_tiling(std::span<const Box> boxes, Shape shape) {
  // With these signs at its corners, a box adds 1 to the two-dimensional running sum at its own
  // elements and nowhere else. So the boxes tile the matrix just if their corners cancel its own.
  std::map<std::pair<int64_t, int64_t>, int64_t> corners;
  const auto add = [&](const Box& box, int64_t sign) {
    const int64_t row_end = box.row + box.shape.rows;
    const int64_t column_end = box.column + box.shape.columns;
    corners[{box.row, box.column}] += sign;
    corners[{box.row, column_end}] -= sign;
    corners[{row_end, box.column}] -= sign;
    corners[{row_end, column_end}] += sign;
  };
  add({0, 0, shape}, -1);
  for (const Box& box : boxes) {
    if (!lies_within(box, shape)) return false;
    add(box, 1);
  }
  return std::ranges::all_of(corners, [](const auto& corner) { return corner.second == 0; });
}

}  // namespace megalith
