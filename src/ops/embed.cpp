#include "ops/embed.h"

#include "kernels/copy.h"
#include "kernels/embed.h"

namespace megalith {
namespace {

void add_to_rows(Device& device, Parameter& table, const Tensor& ids, const Tensor& gradient) {
  const Destination sum = table.gradient();
  if (!sum.adds()) launch(device, Fill{.out = sum.tensor});
  launch(device, EmbedBackward{.ids = ids, .out_gradient = gradient, .table_gradient = sum.tensor});
}

}  // namespace

Value embed(Context& context, const Batch& batch, const Embeddings& tables) {
  Device& device = context.device;
  const Tensor& words = tables.words->value();
  Value out{device.empty(words.type(), {batch.tokens.rows(), words.columns()})};
  launch(device, Embed{.ids = batch.tokens,
                       .table = words,
                       .positions = batch.positions,
                       .position_table = value_of(tables.positions),
                       .out = out.tensor});
  context.tape.record(out, [&device, tables, ids = batch.tokens,
                            positions = batch.positions](const Tensor& gradient) {
    add_to_rows(device, *tables.words, ids, gradient);
    if (tables.positions != nullptr) add_to_rows(device, *tables.positions, positions, gradient);
  });
  return out;
}

}  // namespace megalith
