#include "ops/core/embedding.h"

#include <algorithm>

#include "kernels/embed.h"
#include "ops/parallel/tensor_parallel.h"

namespace megalith {
namespace {

/// Where this rank's tokens are in the position table: in row first_row + id.
struct PositionRows {
  Tensor ids;
  int64_t first_row;

  Tensor part_of(const Tensor& table) const {
    return table.row_range(first_row, table.rows() - first_row);
  }
};

PositionRows position_rows(Context& context, const Batch& batch, const EmbeddingTables& tables) {
  if (!tables.skips_padding || !tables.padding_id ||
      std::ranges::count(batch.host->tokens, *tables.padding_id) == 0)
    return {batch.positions, tables.first_position};
  const HostBatch& host = *batch.host;
  std::vector<int64_t> rows(host.tokens.size());
  for (size_t segment = 1; segment < host.offsets.size(); ++segment) {
    int64_t next = tables.first_position;
    for (int64_t i = host.offsets[segment - 1]; i < host.offsets[segment]; ++i)
      rows[i] = host.tokens[i] == *tables.padding_id ? tables.first_position - 1 : next++;
  }
  rows = batch.split->own(rows);
  rows.resize(batch.origins.rows());
  const Extent run = context.mesh.sequence.share().of(std::ssize(rows));
  return {context.device.indices(std::span(rows).subspan(run.first, run.count)), 0};
}

void add_types(Device& device, const Batch& batch, const Tensor& table, const Tensor& terms) {
  const Tensor rows = device.empty_like(terms);
  launch(device, Embed{.ids = batch.token_types, .table = table, .out = rows});
  launch(device, Copy{.from = rows, .to = {terms, Write::kAdd}});
}

void add_gradients(Device& device, const Batch& batch, const EmbeddingTables& tables,
                   const PositionRows& positions, const Tensor& gradient) {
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
  add_to(tables.positions, positions.ids, -positions.first_row,
         {{tables.first_position - positions.first_row, INT32_MAX}});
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
  const PositionRows places = position_rows(context, batch, tables);
  const Tensor terms = device.empty(rows.type(), {batch.tokens.rows(), rows.columns()});
  launch(device, Embed{.ids = batch.tokens,
                       .table = rows,
                       .positions = places.ids,
                       .position_table = positions ? places.part_of(positions) : Tensor(),
                       .out = terms,
                       .first_id = known.first});
  if (const Tensor types = on_first_rank(context, value_of(tables.types)))
    add_types(device, batch, types, terms);
  Value out{reduce_tokens(context, terms).wait()};
  context.tape.record(out, [&context, &batch, tables, places](const Tensor& gradient) {
    const auto is_trained = [](const Parameter* table) { return table && table->is_trained(); };
    if (!is_trained(tables.token_table) && !is_trained(tables.positions) &&
        !is_trained(tables.types))
      return;
    add_gradients(context.device, batch, tables, places, gather_tokens(context, gradient).wait());
  });
  return out;
}

}  // namespace megalith
