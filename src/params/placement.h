// Where the elements that this rank holds lie in a parameter's global tensor.
//
// The global tensor has no padding and is the same on every layout. Initial values, checkpoints
// and exports are all defined on it, and reach the local tensor through the pieces.
#pragma once

#include <string>
#include <vector>

#include "base/shape.h"
#include "base/share.h"
#include "device/tensor.h"

namespace megalith {

/// A box of the global tensor, and the box of the same shape that holds it here.
struct Piece {
  Box global;
  Box local;
  /// Another tensor-parallel rank holds the same box, and is the one that saves and counts it.
  bool is_copy = false;
};

/// Some rows or columns of a global tensor.
struct Band {
  Extent extent;
  bool is_copy = false;
};

/// Each piece is one unbroken run of the local tensor's elements.
struct Placement {
  Shape global;
  Shape local;  ///< What no piece covers is padding, and stays zero.
  std::vector<Piece> pieces;

  /// The part of the global tensor for which each copy gets only some of the gradient, so that the
  /// copies must be summed over the tensor-parallel ranks. Elsewhere every copy gets all of it.
  Box partial;

  static Placement whole(Shape shape, bool is_copy = false);

  /// Stacks the bands, and pads the number of rows to a multiple of `row_multiple`.
  static Placement rows(Shape global, const std::vector<Band>& bands, int64_t row_multiple = 1);

  /// Swaps rows and columns. The placement must have one band of rows, or a single column.
  Placement transposed() const;
};

/// A part of a named global tensor: weights, or an optimizer's state for them.
struct PlacedTensor {
  std::string name;
  Placement placement;
  Tensor local;
};

}  // namespace megalith
