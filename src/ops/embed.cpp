#include "ops/embed.h"

#include <algorithm>

#include "kernels/embed.h"
#include "ops/sum_so_far.h"
#include "ops/tensor_axis.h"

namespace megalith {
namespace {

/// The rows of the position table from that of position 0 on.
Tensor used_rows(const Tensor& table, const Embeddings& tables) {
  return table.row_range(tables.first_position, table.rows() - tables.first_position);
}

void add_types(Device& device, const Batch& batch, const Tensor& table, const Tensor& terms) {
  const Tensor rows = device.empty_like(terms);
  launch(device, Embed{.ids = batch.token_types, .table = table, .out = rows});
  launch(device, Copy{.from = rows, .to = {terms, Write::kAdd}});
}

void add_gradients(Device& device, const Batch& batch, const Embeddings& tables,
                   const Tensor& gradient) {
  const auto add = [&](const Tensor& ids, const Tensor& rows, int64_t first_id) {
    launch(device,
           EmbedBackward{
               .ids = ids, .out_gradient = gradient, .table_gradient = rows, .first_id = first_id});
  };
  const Tensor words = sum_so_far(device, tables.words->gradient());
  const Extent known = ids_of(*tables.words);
  const auto add_words = [&](int64_t first, int64_t end) {
    if (first < end) add(batch.tokens, words.row_range(first - known.first, end - first), first);
  };
  const int64_t gap = tables.padding_id.value_or(known.end());
  add_words(known.first, std::min(gap, known.end()));
  add_words(std::max(gap + 1, known.first), known.end());
  if (tables.positions != nullptr)
    add(batch.positions, used_rows(sum_so_far(device, tables.positions->gradient()), tables), 0);
  if (tables.types != nullptr)
    add(batch.token_types, sum_so_far(device, tables.types->gradient()), 0);
}

}  // namespace

Extent ids_of(const Parameter& table) {
  const Box& box = table.spec().placement.pieces.front().global;
  return {box.row, box.shape.rows};
}

Value embed(Context& context, const Batch& batch, const Embeddings& tables) {
  Device& device = context.device;
  const Extent known = ids_of(*tables.words);
  const Tensor words = tables.words->value().row_range(0, known.count);
  const Tensor positions = once(context, value_of(tables.positions));
  const Tensor terms = device.empty(words.type(), {batch.tokens.rows(), words.columns()});
  launch(device, Embed{.ids = batch.tokens,
                       .table = words,
                       .positions = batch.positions,
                       .position_table = positions ? used_rows(positions, tables) : Tensor(),
                       .out = terms,
                       .first_id = known.first});
  if (const Tensor types = once(context, value_of(tables.types)))
    add_types(device, batch, types, terms);
  Value out{sum_into_stream(context, terms).wait()};
  context.tape.record(out, [&context, &batch, tables](const Tensor& gradient) {
    add_gradients(context.device, batch, tables, gather_tokens(context, gradient).wait());
  });
  return out;
}

}  // namespace megalith
