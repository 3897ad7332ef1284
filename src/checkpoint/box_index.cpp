#include "checkpoint/box_index.h"

#include <algorithm>
#include <utility>

#include "checkpoint/tiling.h"

namespace megalith {

static_assert(sizeof(IndexedBox) == 6 * sizeof(int64_t), "checkpoints store six numbers a box");

void order_boxes(std::span<IndexedBox> boxes) {
  std::ranges::sort(boxes, {}, [](const IndexedBox& entry) {
    return std::pair(entry.box.row, entry.box.column);
  });
  int64_t reach = 0;
  for (IndexedBox& entry : boxes) {
    entry.reach = reach = std::max(reach, entry.box.row + entry.box.shape.rows);
  }
}

bool are_ordered(std::span<const IndexedBox> boxes) {
  int64_t row = 0;
  int64_t reach = 0;
  return std::ranges::all_of(boxes, [&](const IndexedBox& entry) {
    reach = std::max(reach, entry.box.row + entry.box.shape.rows);
    return std::exchange(row, entry.box.row) <= entry.box.row && entry.reach == reach;
  });
}

std::vector<IndexedBox> boxes_touching(std::span<const IndexedBox> boxes, const Box& wanted) {
  std::vector<IndexedBox> found;
  for (auto entry = std::ranges::upper_bound(boxes, wanted.row, {}, &IndexedBox::reach);
       entry != boxes.end() && entry->box.row < wanted.row + wanted.shape.rows; ++entry) {
    if (intersect(wanted, entry->box).shape.size() > 0) found.push_back(*entry);
  }
  return found;
}

bool is_tiling(std::span<const IndexedBox> boxes, Shape shape) {
  std::vector<Box> tiles(boxes.size());
  std::ranges::transform(boxes, tiles.begin(), &IndexedBox::box);
  return is_tiling(std::span<const Box>(tiles), shape);
}

}  // namespace megalith
