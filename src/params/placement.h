// Where the elements that this rank holds lie in a parameter's global tensor.
//
// The global tensor has no padding and is the same on every layout. Initial values, checkpoints
// and exports are all defined on it, and reach the local tensor through the pieces.
#pragma once

#include <string>
#include <vector>

#include "base/shape.h"
#include "device/tensor.h"

namespace megalith {

/// A box of the global tensor, and the box of the same shape that holds it here.
struct Piece {
  Box global;
  Box local;
};

struct Placement {
  Shape global;
  Shape local;  ///< What no piece covers is padding, and stays zero.
  std::vector<Piece> pieces;

  /// The whole tensor, with its rows padded to a multiple.
  static Placement whole(Shape shape, int64_t row_multiple = 1);
};

/// This rank's part of a named global tensor: weights, or an optimizer's state for them.
struct PlacedTensor {
  std::string name;
  Placement placement;
  Tensor local;
};

}  // namespace megalith
