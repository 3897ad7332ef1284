// One tensor times a function of another, element by element.
#pragma once

#include "kernels/launch.h"

namespace megalith {

enum class GateKind { kSigmoid, kSilu };

/// out = x * f(gate)
struct Gate {
  GateKind kind = GateKind::kSigmoid;
  Tensor x;
  Tensor gate;
  Tensor out;

  MEGALITH_KERNEL;
};

/// Overwrites both gradients.
struct GateBackward {
  GateKind kind = GateKind::kSigmoid;
  Tensor x;
  Tensor gate;
  Tensor out_gradient;
  Tensor x_gradient;
  Tensor gate_gradient;

  MEGALITH_KERNEL;
};

}  // namespace megalith
