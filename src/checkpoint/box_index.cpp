#include "checkpoint/box_index.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "base/hash.h"

namespace megalith {

static_assert(sizeof(IndexedBox) == 8 * sizeof(int64_t),
              "index files store these numbers as they are in memory");

void order_boxes(std::span<IndexedBox> boxes) {
  std::ranges::sort(boxes, {}, [](const IndexedBox& entry) {
    return std::pair(entry.box.row, entry.box.column);
  });
  int64_t max_row_end = 0;
  for (IndexedBox& entry : boxes) {
    entry.max_row_end = max_row_end = std::max(max_row_end, entry.box.row + entry.box.shape.rows);
  }
}

bool are_ordered(std::span<const IndexedBox> boxes) {
  int64_t row = 0;
  int64_t max_row_end = 0;
  return std::ranges::all_of(boxes, [&](const IndexedBox& entry) {
    max_row_end = std::max(max_row_end, entry.box.row + entry.box.shape.rows);
    return std::exchange(row, entry.box.row) <= entry.box.row && entry.max_row_end == max_row_end;
  });
}

std::vector<IndexedBox> boxes_touching(std::span<const IndexedBox> boxes, const Box& wanted) {
  return boxes_touching({boxes.size(), [&](size_t number) { return boxes[number]; }}, wanted);
}

std::vector<IndexedBox> boxes_touching(const BoxEntries& boxes, const Box& wanted) {
  size_t first = 0;
  for (size_t end = boxes.count; first < end;) {
    const size_t middle = (first + end) / 2;
    if (boxes.at(middle).max_row_end > wanted.row) {
      end = middle;
    } else {
      first = middle + 1;
    }
  }
  std::vector<IndexedBox> found;
  for (size_t number = first; number < boxes.count; ++number) {
    const IndexedBox entry = boxes.at(number);
    if (entry.box.row >= wanted.row + wanted.shape.rows) break;
    if (intersect(wanted, entry.box).shape.size() > 0) found.push_back(entry);
  }
  return found;
}

/// The signed corners of is_tiling(), each as a hash.
uint64_t corner_sum(const Box& box) {
  const auto corner = [&](int64_t rows, int64_t columns) {
    const std::array place = {box.row + rows, box.column + columns};
    return hash_bytes({reinterpret_cast<const char*>(place.data()), sizeof place});
  };
  const auto [rows, columns] = box.shape;
  return corner(0, 0) - corner(0, columns) - corner(rows, 0) + corner(rows, columns);
}

bool lies_within(const Box& box, Shape shape) {
  return box.row >= 0 && box.column >= 0 && box.shape.rows > 0 && box.shape.columns > 0 &&
         box.row <= shape.rows && box.shape.rows <= shape.rows - box.row &&
         box.column <= shape.columns && box.shape.columns <= shape.columns - box.column;
}

bool is_tiling(std::span<const IndexedBox> boxes, Shape shape) {
  // With these signs at its corners, a box adds 1 to the two-dimensional running sum at its own
  // elements and nowhere else. So the boxes tile the matrix if and only if their corners cancel
  // its own.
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
  for (const IndexedBox& entry : boxes) {
    if (!lies_within(entry.box, shape)) return false;
    add(entry.box, 1);
  }
  return std::ranges::all_of(corners, [](const auto& corner) { return corner.second == 0; });
}

}  // namespace megalith
