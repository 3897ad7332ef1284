// What the optimizers' kernels share.
#pragma once

#include <cfloat>

#include "kernels/cuda/grid.h"
#include "kernels/update.h"

namespace megalith::gpu {

/// The gradient as an optimizer sees it.
struct ClippedGradient {
  explicit ClippedGradient(const UpdateOperands& operands)
      : scalars(operands.scalars.data<UpdateScalars>()),
        squared_norm(operands.squared_norm.data<double>()),
        stored(matrix<float>(operands.gradient)) {}

  __device__ bool is_finite() const { return *squared_norm <= DBL_MAX; }
  __device__ Group load(int64_t column, int64_t row = 0) const {
    return stored.load(row, column) * scalars->gradient_factor(*squared_norm);
  }

  const UpdateScalars* scalars;
  const double* squared_norm;
  Matrix<float> stored;
};

/// A moving average, which keeps a share `beta` of itself in each step.
struct Average {
  explicit Average(double beta)
      : kept(static_cast<float>(beta)), taken(static_cast<float>(1 - beta)) {}

  __device__ Group operator()(const Group& average, const Group& value) const {
    return average * kept + value * taken;
  }

  float kept;
  float taken;
};

template <class Rounded, class Rule>
void update(CudaDevice& device, const UpdateOperands& operands, const Rule& rule) {
  const ClippedGradient gradient(operands);
  const auto master = matrix<float>(operands.master);
  const auto rounded = matrix<Rounded>(operands.rounded);
  const int64_t decayed = operands.decayed;
  for_each_group(device, operands.master.shape(), [=] __device__(int64_t, int64_t at) {
    if (!gradient.is_finite()) return;
    const UpdateScalars scalars = *gradient.scalars;
    Group decay;
#pragma unroll
    for (int i = 0; i < kGroup; ++i) decay[i] = at + i < decayed ? scalars.weight_decay : 0;
    const Group weights = rule(scalars, at, master.load(0, at), gradient.load(at), decay);
    master.store(0, at, weights);
    if (rounded) rounded.store(0, at, weights);
  });
}

/// A rule is given a group of weights, their unscaled and clipped gradients, and their weight
/// decay. It brings its own state up to date, and returns the new weights.
template <class Rule>
void apply_rule(CudaDevice& device, const UpdateOperands& operands, const Rule& rule) {
  if (operands.rounded.type() == DType::kF16) return update<__half>(device, operands, rule);
  update<__nv_bfloat16>(device, operands, rule);  // Or none.
}

}  // namespace megalith::gpu
