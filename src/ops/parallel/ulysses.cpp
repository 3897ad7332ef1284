#include "ops/parallel/ulysses.h"

#include "kernels/copy.h"

namespace megalith {
namespace {

/// Which of `width` columns each rank gets. Scattering and gathering are each other's backward
/// pass.
struct ColumnExchange {
  Group* ranks = nullptr;
  int64_t width = 0;
  int64_t width_each = 0;
  std::vector<std::vector<Band>> columns;

  /// Calls `visit(columns of wide, their place in stacked)`; `stacked` has a block of rows per
  /// rank.
  template <class Visit>
  void for_bands(const Tensor& wide, const Tensor& stacked, const Visit& visit) const {
    int64_t row = 0;
    for (const std::vector<Band>& bands : columns) {
      int64_t column = 0;
      for (const auto& [extent, is_copy] : bands) {
        visit(wide.column_range(extent.first, extent.count),
              stacked.slice({row, column, {wide.rows(), extent.count}}));
        column += extent.count;
      }
      row += wide.rows();
    }
  }

  Tensor scatter(Device& device, const Tensor& wide) const {
    const Tensor stacked =
        device.empty(wide.type(), {wide.rows() * std::ssize(columns), width_each});
    for_bands(wide, stacked, [&](const Tensor& from, const Tensor& to) {
      launch(device, Copy{.from = from, .to = {to}});
    });
    return ranks->all_to_all(stacked, device.empty_like(stacked)).wait();
  }

  /// Columns that went to several ranks come back summed.
  Tensor gather(Device& device, const Tensor& narrow) const {
    const Tensor stacked = ranks->all_to_all(narrow, device.empty_like(narrow)).wait();
    Tensor wide = device.empty(narrow.type(), {narrow.rows() / std::ssize(columns), width});
    launch(device, Fill{.out = wide});
    for_bands(wide, stacked, [&](const Tensor& to, const Tensor& from) {
      launch(device, Copy{.from = from, .to = {to, Write::kAdd}});
    });
    return wide;
  }
};

/// Puts the context-parallel ranks' parts, which are stacked with their padding, in the order of
/// the micro-batch.
struct RowExchange {
  std::shared_ptr<const ContextSplit> split;
  int64_t ranks = 0;
  int64_t rows_each = 0;

  /// Calls `visit(a chunk in stacked, its place in ordered)`.
  template <class Visit>
  void for_chunks(const Tensor& stacked, const Tensor& ordered, const Visit& visit) const {
    for (int64_t rank = 0; rank < ranks; ++rank) {
      int64_t row = rank * rows_each;
      for (const auto& [first, count] : split->chunks(rank)) {
        visit(stacked.row_range(row, count), ordered.row_range(first, count));
        row += count;
      }
    }
  }

  Tensor scatter(Device& device, const Tensor& stacked) const {
    Tensor ordered = device.empty(stacked.type(), {split->all_tokens(), stacked.columns()});
    for_chunks(stacked, ordered, [&](const Tensor& from, const Tensor& to) {
      launch(device, Copy{.from = from, .to = {to}});
    });
    return ordered;
  }

  Tensor gather(Device& device, const Tensor& ordered) const {
    Tensor stacked = device.empty(ordered.type(), {ranks * rows_each, ordered.columns()});
    launch(device, Fill{.out = stacked});
    for_chunks(stacked, ordered, [&](const Tensor& to, const Tensor& from) {
      launch(device, Copy{.from = from, .to = {to}});
    });
    return stacked;
  }
};

template <class Exchange>
Value scatter_by(Context& context, const Value& x, const Exchange& exchange) {
  Value out{exchange.scatter(context.device, x.tensor)};
  context.tape.record(out,
                      [&device = context.device, exchange, slot = x.slot](const Tensor& gradient) {
                        slot->give(device, exchange.gather(device, gradient));
                      });
  return out;
}

template <class Exchange>
Value gather_by(Context& context, const Value& x, const Exchange& exchange) {
  Value out{exchange.gather(context.device, x.tensor)};
  context.tape.record(out,
                      [&device = context.device, exchange, slot = x.slot](const Tensor& gradient) {
                        slot->give(device, exchange.scatter(device, gradient));
                      });
  return out;
}

ColumnExchange in_equal_runs(Group& ranks, int64_t width) {
  ColumnExchange exchange{&ranks, width, width / ranks.size()};
  for (int64_t rank = 0; rank < ranks.size(); ++rank)
    exchange.columns.push_back({{Share{rank, ranks.size()}.of(width)}});
  return exchange;
}

Value scatter_equal_runs(Context& context, Group& ranks, const Value& x) {
  if (ranks.size() == 1) return x;
  return scatter_by(context, x, in_equal_runs(ranks, x.tensor.columns()));
}

Value gather_equal_runs(Context& context, Group& ranks, const Value& x) {
  if (ranks.size() == 1) return x;
  return gather_by(context, x, in_equal_runs(ranks, x.tensor.columns() * ranks.size()));
}

}  // namespace

Value scatter_heads(Context& context, const Value& x, const Heads& heads, Projection projection) {
  const int64_t ranks = context.mesh.sequence.size();
  if (ranks == 1) return x;
  ColumnExchange exchange{&context.mesh.sequence, heads.width(projection),
                          HeadShard(heads, {0, ranks}).heads.width(projection)};
  for (int64_t rank = 0; rank < ranks; ++rank)
    exchange.columns.push_back(HeadShard(heads, {rank, ranks}).columns(projection));
  return scatter_by(context, x, exchange);
}

Value gather_heads(Context& context, const Value& x) {
  return gather_equal_runs(context, context.mesh.sequence, x);
}

Value scatter_columns(Context& context, const Batch& batch, const Value& x) {
  Group& ranks = context.mesh.context;
  Value part = scatter_equal_runs(context, context.mesh.sequence, x);
  if (ranks.size() == 1) return part;
  return scatter_by(context, scatter_equal_runs(context, ranks, part),
                    RowExchange{batch.split, ranks.size(), batch.origins.rows()});
}

Value gather_columns(Context& context, const Batch& batch, const Value& x) {
  Group& ranks = context.mesh.context;
  if (ranks.size() == 1) return gather_heads(context, x);
  const Value stacked =
      gather_by(context, x, RowExchange{batch.split, ranks.size(), batch.origins.rows()});
  return gather_heads(context, gather_equal_runs(context, ranks, stacked));
}

}  // namespace megalith
