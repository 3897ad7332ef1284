#include "ops/embed.h"

#include "kernels/copy.h"
#include "kernels/embed.h"
#include "ops/tensor_axis.h"

namespace megalith {
namespace {

void add_to_rows(Device& device, Parameter& table, const Tensor& ids, const Tensor& gradient) {
  const Destination sum = table.gradient();
  if (!sum.adds()) launch(device, Fill{.out = sum.tensor});
  const Extent known = ids_of(table);
  launch(device, EmbedBackward{.ids = ids,
                               .out_gradient = gradient,
                               .table_gradient = sum.tensor.row_range(0, known.count),
                               .first_id = known.first});
}

}  // namespace

Extent ids_of(const Parameter& table) {
  const Box& box = table.spec().placement.pieces.front().global;
  return {box.row, box.shape.rows};
}

Value embed(Context& context, const Batch& batch, const Embeddings& tables) {
  const Extent known = ids_of(*tables.words);
  const Tensor words = tables.words->value().row_range(0, known.count);
  const Tensor terms = context.device.empty(words.type(), {batch.tokens.rows(), words.columns()});
  launch(context.device, Embed{.ids = batch.tokens,
                               .table = words,
                               .positions = batch.positions,
                               .position_table = once(context, value_of(tables.positions)),
                               .out = terms,
                               .first_id = known.first});
  Value out{sum_into_stream(context, terms).wait()};
  context.tape.record(out, [&context, &batch, tables](const Tensor& out_gradient) {
    const Tensor gradient = gather_tokens(context, out_gradient).wait();
    add_to_rows(context.device, *tables.words, batch.tokens, gradient);
    if (tables.positions != nullptr)
      add_to_rows(context.device, *tables.positions, batch.positions, gradient);
  });
  return out;
}

}  // namespace megalith
