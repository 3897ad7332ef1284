#include "ops/loss/sum_of_squares.h"

#include "kernels/copy.h"
#include "kernels/gemm.h"
#include "kernels/sum.h"

namespace megalith {

void sum_of_squares(Context& context, const Batch& batch, const Value& x, const LossTerm& term) {
  const int64_t rows = overlap(batch.stream, {0, batch.real_tokens}).count;
  if (!term || rows == 0) return;
  Device& device = context.device;
  const Tensor real = x.tensor.row_range(0, rows);

  // Without sequence parallelism, all tensor-parallel ranks have the same tokens.
  const bool counts_here = context.sequence_parallel || context.mesh.tensor.rank() == 0;
  if (counts_here && !context.tape.is_replaying())
    launch(device, SumAll{.x = real, .squares = true, .total = term.sum});

  context.tape.record([&device, x, real, weight = term.weight] {
    // The weight is on the device, so a GEMM with an inner size of 1 applies it.
    const Tensor doubled = device.empty(DType::kF32, {real.size(), 1});
    const Tensor gradient = device.empty_like(doubled);
    launch(device, Copy{.from = real, .to = {doubled.view(real.shape())}, .scale = 2});
    launch(device, Gemm{.a = doubled, .b = weight, .c = {gradient}});
    const Tensor sum = zero_unless_adding(device, x.slot->destination(device, x.tensor));
    launch(device, Copy{.from = gradient.view(real.shape()),
                        .to = {sum.row_range(0, real.rows()), Write::kAdd}});
  });
}

}  // namespace megalith
