// Brings the singular values of a matrix near 1, and keeps its singular vectors.
#pragma once

#include "device/device.h"

namespace megalith {

/// Returns `scale` times the result of Muon's quintic iteration, in the type of `x`, which it
/// overwrites. The products are those of the shorter side.
Tensor orthogonalise(Device& device, Tensor x, int64_t steps, double scale);

/// The multiplications of one step.
double newton_schulz_cost(Shape shape);

}  // namespace megalith
