// What holds for any boxes, checked element by element.
#include <gtest/gtest.h>

#include <algorithm>

#include "checkpoint/box_index.h"
#include "support/dice.h"

namespace megalith {
namespace {

constexpr Shape kGrid{12, 9};

Box random_box(Dice& dice) {
  const int64_t row = dice.between(0, kGrid.rows - 1);
  const int64_t column = dice.between(0, kGrid.columns - 1);
  return {
      row, column, {dice.between(0, kGrid.rows - row), dice.between(0, kGrid.columns - column)}};
}

/// In the order of the grid.
std::vector<int64_t> cells_of(const Box& box) {
  std::vector<int64_t> cells;
  cells.reserve(box.shape.size());
  for (int64_t i = 0; i < box.shape.size(); ++i) {
    cells.push_back((box.row + i / box.shape.columns) * kGrid.columns + box.column +
                    i % box.shape.columns);
  }
  return cells;
}

/// The grid, cut again and again along rows or columns.
std::vector<IndexedBox> random_tiles(Dice& dice) {
  std::vector<IndexedBox> tiles = {{{0, 0, kGrid}}};
  for (int64_t cuts = dice.between(0, 30); cuts > 0; --cuts) {
    Box& first = tiles[dice.between(0, std::ssize(tiles) - 1)].box;
    Box second = first;
    const bool cuts_rows = dice.between(0, 1) == 0;
    const auto start = cuts_rows ? &Box::row : &Box::column;
    const auto extent = cuts_rows ? &Shape::rows : &Shape::columns;
    if (first.shape.*extent == 1) continue;
    first.shape.*extent = dice.between(1, first.shape.*extent - 1);
    second.*start += first.shape.*extent;
    second.shape.*extent -= first.shape.*extent;
    tiles.push_back({second});
  }
  order_boxes(tiles);
  return tiles;
}

TEST(BoxProperty, AnIntersectionHasTheElementsOfBoth) {
  for_seeds(2000, [](Dice& dice) {
    const Box a = random_box(dice);
    const Box b = random_box(dice);
    std::vector<int64_t> shared;
    std::ranges::set_intersection(cells_of(a), cells_of(b), std::back_inserter(shared));
    ASSERT_EQ(cells_of(intersect(a, b)), shared);
    ASSERT_EQ(intersect(a, b), intersect(b, a));
  });
}

TEST(BoxProperty, TheTilesThatAnIndexFindsCoverAnyBoxOnce) {
  for_seeds(1000, [](Dice& dice) {
    const std::vector<IndexedBox> tiles = random_tiles(dice);
    ASSERT_TRUE(is_tiling(tiles, kGrid) && are_ordered(tiles));
    const Box wanted = random_box(dice);
    std::vector<int64_t> found;
    for (const IndexedBox& tile : boxes_touching(tiles, wanted)) {
      const std::vector<int64_t> cells = cells_of(intersect(wanted, tile.box));
      ASSERT_FALSE(cells.empty());
      found.insert(found.end(), cells.begin(), cells.end());
    }
    std::ranges::sort(found);
    ASSERT_EQ(found, cells_of(wanted));
  });
}

TEST(BoxProperty, AnyChangeToABoxOrItsMaxRowEndIsNoticed) {
  for_seeds(1000, [](Dice& dice) {
    std::vector<IndexedBox> tiles = random_tiles(dice);
    auto& [box, holder, max_row_end, offset, type] = tiles[dice.between(0, std::ssize(tiles) - 1)];
    const std::vector fields = {&box.row, &box.column, &box.shape.rows, &box.shape.columns,
                                &max_row_end};
    *dice.one_of(fields) += dice.one_of(std::vector{-2, -1, 1, 2});
    ASSERT_FALSE(is_tiling(tiles, kGrid) && are_ordered(tiles));
  });
}

}  // namespace
}  // namespace megalith
