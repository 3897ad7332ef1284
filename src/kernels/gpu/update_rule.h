// What the optimizers' kernels share.
#pragma once

#include <cfloat>

#include "kernels/gpu/reduce.h"
#include "kernels/update.h"

namespace megalith::gpu {

/// What is the same for all the elements of an update.
struct UpdateStep {
  UpdateScalars scalars;
  float gradient_factor;  ///< Unscales and clips.
  bool is_finite;
};

/// Reads the UpdateStep from device memory.
struct StepSource {
  StepSource(const Tensor& scalars_tensor, const Tensor& squared_norm_tensor)
      : scalars(scalars_tensor.data<UpdateScalars>()),
        squared_norm(squared_norm_tensor.data<double>()) {}
  explicit StepSource(const UpdateOperands& operands)
      : StepSource(operands.scalars, operands.squared_norm) {}

  __device__ UpdateStep operator()() const {
    const double total = *squared_norm;  // Minus infinity for a spike (kernels/mark_spike.h).
    return {*scalars, scalars->gradient_factor(total), total >= 0 && total <= DBL_MAX};
  }

  const UpdateScalars* scalars;
  const double* squared_norm;
};

struct StoredStep {
  const UpdateStep* step;

  __device__ UpdateStep operator()() const { return *step; }
};

template <class Source>
__global__ void store_step(Source source, UpdateStep* step) {
  if (thread_in_block() == 0) *step = source();
}

/// Returns the source from which each block reads the UpdateStep. Computing the step takes a root
/// and three divisions in fp64. If the vendor's passes avoid fp64, a separate kernel stores it
/// first, in the workspace beyond the part that add_to_totals() uses.
template <class Source>
auto for_blocks([[maybe_unused]] GpuDevice& device, const Source& source) {
  if constexpr (std::is_same_v<Accumulator, double>) {
    return source;
  } else {
    constexpr int64_t kPlace = 64 * kKiB;
    auto* workspace = static_cast<std::byte*>(device.workspace(kPlace + sizeof(UpdateStep)));
    auto* step = reinterpret_cast<UpdateStep*>(workspace + kPlace);
    launch_grid<store_step<Source>>(device, {1, kWarp}, source, step);
    return StoredStep{step};
  }
}

inline constexpr int64_t kUpdatedGroups = int64_t{4} * kBlockThreads;  ///< Per block.

template <class Source, class Body>
__global__ void __launch_bounds__(kBlockThreads, 3)
    run_update(Source source, int64_t rows, int64_t groups_per_row, Body body) {
  const UpdateStep step = once_per_block(source);
  if (!step.is_finite) return;
  const int64_t first = block_in_grid() * kUpdatedGroups;
  const int64_t end = smaller(rows * groups_per_row, first + kUpdatedGroups);
#pragma unroll 1
  for (int64_t group = first + thread_in_block(); group < end; group += kBlockThreads) {
    const int64_t row = rows == 1 ? 0 : group / groups_per_row;
    body(step, row, (group - row * groups_per_row) * kGroup);
  }
}

/// Calls `body(step, row, column)` for the start of every group, if the gradient is finite.
template <class Source, class Body>
void for_each_updated_group(GpuDevice& device, const Source& source, Shape shape,
                            const Body& body) {
  const int64_t groups = divide_up(shape.columns, kGroup);
  auto step = for_blocks(device, source);
  launch_grid<run_update<decltype(step), Body>>(
      device, {divide_up(shape.rows * groups, kUpdatedGroups)}, step, shape.rows, groups, body);
}

/// An exponential moving average: beta * average + (1 - beta) * value.
struct MovingAverage {
  explicit MovingAverage(double decay)
      : beta(static_cast<float>(decay)), one_minus_beta(static_cast<float>(1 - decay)) {}

  __device__ Group operator()(const Group& average, const Group& value) const {
    return average * beta + value * one_minus_beta;
  }

  float beta;
  float one_minus_beta;
};

template <class Rounded, class Rule, class Source>
void update(GpuDevice& device, const UpdateOperands& operands, const Rule& rule,
            const Source& source) {
  const auto gradient = matrix<float>(operands.gradient);
  const auto master = matrix<float>(operands.master);
  const auto rounded = matrix<Rounded>(operands.rounded);
  const int64_t decayed = operands.decayed;
  const auto body = [=] __device__(const UpdateStep& step, int64_t, int64_t at) {
    Group decay;
#pragma unroll
    for (int i = 0; i < kGroup; ++i) decay[i] = at + i < decayed ? step.scalars.weight_decay : 0;
    const Group weights = rule(step.scalars, at, master.load(0, at),
                               gradient.load(0, at) * step.gradient_factor, decay);
    master.store(0, at, weights);
    if (rounded) rounded.store(0, at, weights);
  };
  for_each_updated_group(device, source, operands.master.shape(), body);
}

/// A rule receives a group of weights, their unscaled and clipped gradients, and their weight
/// decay. It updates its own state, and returns the new weights.
template <class Rule, class Source>
void apply_rule(GpuDevice& device, const UpdateOperands& operands, const Rule& rule,
                const Source& source) {
  if (operands.rounded.type() == DType::kF16) return update<Half>(device, operands, rule, source);
  update<Bf16>(device, operands, rule, source);  // Or none.
}

template <class Rule>
void apply_rule(GpuDevice& device, const UpdateOperands& operands, const Rule& rule) {
  apply_rule(device, operands, rule, StepSource(operands));
}

}  // namespace megalith::gpu
