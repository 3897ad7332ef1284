#include "params/placement.h"

#include "base/integers.h"

namespace megalith {
namespace {

Shape flip(Shape shape) { return {shape.columns, shape.rows}; }
Box flip(const Box& box) { return {box.column, box.row, flip(box.shape)}; }

}  // namespace

Placement Placement::whole(Shape shape, bool is_copy) {
  return rows(shape, {{{0, shape.rows}, is_copy}});
}

Placement Placement::rows(Shape global, const std::vector<Band>& bands, int64_t row_multiple) {
  Placement placement{.global = global};
  int64_t row = 0;
  for (const Band& band : bands) {
    const Shape shape{band.extent.count, global.columns};
    placement.pieces.push_back({{band.extent.first, 0, shape}, {row, 0, shape}, band.is_copy});
    row += shape.rows;
  }
  placement.local = {round_up(row, row_multiple), global.columns};
  return placement;
}

Placement Placement::transposed() const {
  Placement flipped{flip(global), flip(local), pieces, flip(partial)};
  for (Piece& piece : flipped.pieces)
    piece = {flip(piece.global), flip(piece.local), piece.is_copy};
  return flipped;
}

}  // namespace megalith
