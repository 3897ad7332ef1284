// Whether boxes cover a matrix exactly once, in O(n log n) for n boxes.
#pragma once

#include <span>

#include "base/shape.h"

namespace megalith {

/// An empty box lies within nothing.
bool lies_within(const Box& box, Shape shape);

bool is_tiling(std::span<const Box> boxes, Shape shape);

}  // namespace megalith
