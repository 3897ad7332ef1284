#include "ops/core/embedding.h"

#include <algorithm>

#include "kernels/embed.h"
#include "ops/parallel/tensor_parallel.h"

namespace megalith {
namespace {

/// The rows of the position table from that of position 0 on.
Tensor used_rows(const Tensor& table, const EmbeddingTables& tables) {
  return table.row_range(tables.first_position, table.rows() - tables.first_position);
}

void add_types(Device& device, const Batch& batch, const Tensor& table, const Tensor& terms) {
  const Tensor rows = device.empty_like(terms);
  launch(device, Embed{.ids = batch.token_types, .table = table, .out = rows});
  launch(device, Copy{.from = rows, .to = {terms, Write::kAdd}});
}

void add_gradients(Device& device, const Batch& batch, const EmbeddingTables& tables,
                   const Tensor& gradient) {
  // Adds to the rows of the ids in `wanted`, where row 0 of the table has `first_id`.
  const auto add_to = [&](Parameter* table, const Tensor& ids, int64_t first_id,
                          std::initializer_list<Extent> wanted) {
    const Destination destination = gradient_of(table);
    if (!destination.tensor) return;
    const Tensor sums = zero_unless_adding(device, destination);
    for (const Extent& run : wanted) {
      const Extent rows = overlap({run.first - first_id, run.count}, {0, sums.rows()});
      if (rows.count == 0) continue;
      launch(device, EmbedBackward{.ids = ids,
                                   .out_gradient = gradient,
                                   .table_gradient = sums.row_range(rows.first, rows.count),
                                   .first_id = rows.first + first_id});
    }
  };
  constexpr Extent kAll{0, INT32_MAX};
  const Extent known = ids_of(*tables.token_table);
  const int64_t padding = tables.padding_id.value_or(known.end());
  add_to(tables.token_table, batch.tokens, known.first,
         {overlap(known, {0, padding}), overlap(known, {padding + 1, INT32_MAX})});
  add_to(tables.positions, batch.positions, -tables.first_position, {kAll});
  add_to(tables.types, batch.token_types, 0, {kAll});
}

}  // namespace

Extent ids_of(const Parameter& table) {
  const Box& box = table.spec().placement.pieces.front().global;
  return {box.row, box.shape.rows};
}

Value embed(Context& context, const Batch& batch, const EmbeddingTables& tables) {
  Device& device = context.device;
  const Extent known = ids_of(*tables.token_table);
  const Tensor rows = tables.token_table->value().row_range(0, known.count);
  const Tensor positions = on_first_rank(context, value_of(tables.positions));
  const Tensor terms = device.empty(rows.type(), {batch.tokens.rows(), rows.columns()});
  launch(device, Embed{.ids = batch.tokens,
                       .table = rows,
                       .positions = batch.positions,
                       .position_table = positions ? used_rows(positions, tables) : Tensor(),
                       .out = terms,
                       .first_id = known.first});
  if (const Tensor types = on_first_rank(context, value_of(tables.types)))
    add_types(device, batch, types, terms);
  Value out{reduce_tokens(context, terms).wait()};
  context.tape.record(out, [&context, &batch, tables](const Tensor& gradient) {
    add_gradients(context.device, batch, tables, gather_tokens(context, gradient).wait());
  });
  return out;
}

}  // namespace megalith
