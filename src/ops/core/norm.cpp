#include "ops/core/norm.h"

#include <utility>

#include "kernels/copy.h"
#include "ops/core/gemms.h"

namespace megalith {
namespace {

/// Also allocates the tensor for its statistics.
Norm norm_kernel(Device& device, const Tensor& x, const NormWeights& weights, const Tensor& out) {
  return {.kind = weights.kind,
          .epsilon = weights.epsilon,
          .x = x,
          .weight = weights.weight->value(),
          .bias = value_of(weights.bias),
          .out = out,
          .statistics = device.empty(DType::kF32, {x.rows(), 2}),
          .weight_offset = weights.weight_offset};
}

/// Returns the statistics.
Tensor normalise(Device& device, const Tensor& x, const NormWeights& weights, const Tensor& out) {
  const Norm kernel = norm_kernel(device, x, weights, out);
  launch(device, kernel);
  return kernel.statistics;
}

/// Adds a step for each chunk to the postponed work that computes x.
void postpone_norm(Device& device, const Norm& whole, PostponedWork before) {
  const int64_t chunks = before.chunks;
  device.postpone({whole.out, chunks, [&device, whole, before = std::move(before)](int64_t chunk) {
                     before.step(chunk);
                     Norm kernel = whole;
                     for (Tensor* rows : {&kernel.x, &kernel.out, &kernel.statistics})
                       *rows = rows_of_chunk(*rows, {chunk, before.chunks});
                     launch(device, kernel);
                   }});
}

void normalise_backward(Device& device, const Tensor& x, const NormWeights& weights,
                        const Tensor& statistics, const Tensor& gradient,
                        const Destination& x_gradient) {
  // The kernel always sums the weight's gradient. That of a frozen weight is thrown away.
  Destination weight_gradient = weights.weight->gradient();
  if (!weight_gradient.tensor) weight_gradient = {device.empty(DType::kF32, {1, x.columns()})};
  launch(device, NormBackward{.kind = weights.kind,
                              .x = x,
                              .weight = weights.weight->value(),
                              .statistics = statistics,
                              .out_gradient = gradient,
                              .x_gradient = x_gradient,
                              .weight_gradient = weight_gradient,
                              .bias_gradient = gradient_of(weights.bias),
                              .weight_offset = weights.weight_offset});
}

void record_norm(Context& context, const Value& x, const NormWeights& weights,
                 const Tensor& statistics, const Value& out) {
  Device& device = context.device;
  context.tape.record(out, [&device, x, weights, statistics](const Tensor& gradient) {
    normalise_backward(device, x.tensor, weights, statistics, gradient,
                       x.slot->destination(device, x.tensor));
  });
}

/// Some columns of a tensor, copied to and from a tensor with a row for each head.
struct HeadRows {
  Extent columns;
  int64_t size;

  Tensor take(Device& device, const Tensor& from) const {
    const Tensor part = device.empty(from.type(), {from.rows(), columns.count});
    launch(device, Copy{.from = from.column_range(columns.first, columns.count), .to = {part}});
    return part.view({part.size() / size, size});
  }

  void put(Device& device, const Tensor& rows, const Tensor& to) const {
    launch(device, Copy{.from = rows.view({to.rows(), columns.count}),
                        .to = {to.column_range(columns.first, columns.count)}});
  }
};

/// A rank's bands of a projection, copied to and from the whole projection. A band that several
/// ranks hold has one original, and its other instances are copies.
struct SplitColumns {
  enum class Which { kOriginals, kAll };

  int64_t first;
  std::vector<Band> bands;
  int64_t width;

  /// Zeros, plus the bands.
  Tensor spread(Device& device, const Tensor& from, Which which) const {
    Tensor whole = device.empty(from.type(), {from.rows(), width});
    launch(device, Fill{whole});
    for (int64_t column = first; const auto& [extent, is_copy] : bands) {
      const Destination to{whole.column_range(extent.first, extent.count), Write::kAdd};
      if (which == Which::kAll || !is_copy)
        launch(device, Copy{.from = from.column_range(column, extent.count), .to = to});
      column += extent.count;
    }
    return whole;
  }

  /// The other bands become zeros.
  void pick(Device& device, const Tensor& whole, const Tensor& to, Which which) const {
    for (int64_t column = first; const auto& [extent, is_copy] : bands) {
      launch(device, Copy{.from = whole.column_range(extent.first, extent.count),
                          .to = {to.column_range(column, extent.count)},
                          .scale = which == Which::kAll || !is_copy ? 1.0F : 0.0F});
      column += extent.count;
    }
  }
};

}  // namespace

Value norm(Context& context, const Value& x, const NormWeights& weights) {
  Device& device = context.device;
  Value out{device.empty_like(x.tensor)};
  const Norm kernel = norm_kernel(device, x.tensor, weights, out.tensor);
  if (PostponedWork before = device.take_postponed(x.tensor)) {
    postpone_norm(device, kernel, std::move(before));
  } else {
    launch(device, kernel);
  }
  record_norm(context, x, weights, kernel.statistics, out);
  return out;
}

Value norm_for_linear(Context& context, const Value& x, const NormWeights& weights) {
  if (!context.fp8 || context.sequence_parallel) return norm(context, x, weights);
  Value out{.cast = empty_fp8_input(context, x.tensor.shape())};
  const NormToFp8 kernel{norm_kernel(context.device, x.tensor, weights, {}), out.cast};
  launch(context.device, kernel);
  record_norm(context, x, weights, kernel.norm.statistics, out);
  return out;
}

Value norm_heads(Context& context, Value x, const Extent& columns, const NormWeights& weights) {
  Device& device = context.device;
  const HeadRows heads{columns, weights.weight->spec().placement.local.columns};
  Value out{own(device, std::move(x.tensor))};
  const Tensor rows = heads.take(device, out.tensor);
  const Tensor normed = device.empty_like(rows);
  const Tensor statistics = normalise(device, rows, weights, normed);
  heads.put(device, normed, out.tensor);
  context.tape.record(out,
                      [&device, slot = x.slot, heads, rows, weights, statistics](Tensor gradient) {
                        gradient = own(device, std::move(gradient));
                        const Tensor rows_gradient = device.empty_like(rows);
                        normalise_backward(device, rows, weights, statistics,
                                           heads.take(device, gradient), {rows_gradient});
                        heads.put(device, rows_gradient, gradient);
                        slot->give(device, std::move(gradient));
                      });
  return out;
}

// The norm's backward pass is linear in the gradient, so each rank runs it on its own part.
Value norm_across_ranks(Context& context, Value x, int64_t first_column,
                        const std::vector<Band>& bands, const NormWeights& weights) {
  using enum SplitColumns::Which;
  Device& device = context.device;
  Group& ranks = context.mesh.tensor;
  const SplitColumns split{first_column, bands, weights.weight->spec().placement.local.columns};
  if (ranks.size() == 1)
    return norm_heads(context, std::move(x), {first_column, split.width}, weights);
  Value out{own(device, std::move(x.tensor))};
  const Tensor whole = ranks.all_reduce(split.spread(device, out.tensor, kOriginals)).wait();
  const Tensor normed = device.empty_like(whole);
  const Tensor statistics = normalise(device, whole, weights, normed);
  split.pick(device, normed, out.tensor, kAll);
  context.tape.record(
      out, [&device, &ranks, slot = x.slot, split, whole, weights, statistics](Tensor gradient) {
        gradient = own(device, std::move(gradient));
        const Tensor partial = device.empty_like(whole);
        normalise_backward(device, whole, weights, statistics, split.spread(device, gradient, kAll),
                           {partial});
        split.pick(device, ranks.all_reduce(partial).wait(), gradient, kOriginals);
        slot->give(device, std::move(gradient));
      });
  return out;
}

}  // namespace megalith
