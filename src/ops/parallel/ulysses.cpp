#include "ops/parallel/ulysses.h"

#include "kernels/copy.h"

namespace megalith {
namespace {

/// Which of `width` columns each rank gets. Scattering and gathering are each other's backward
/// pass.
struct ColumnExchange {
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

  Tensor scatter(Context& context, const Tensor& wide) const {
    Device& device = context.device;
    const Tensor stacked =
        device.empty(wide.type(), {wide.rows() * std::ssize(columns), width_each});
    for_bands(wide, stacked, [&](const Tensor& from, const Tensor& to) {
      launch(device, Copy{.from = from, .to = {to}});
    });
    return context.mesh.sequence.all_to_all(stacked, device.empty_like(stacked)).wait();
  }

  /// Columns that went to several ranks come back summed.
  Tensor gather(Context& context, const Tensor& narrow) const {
    Device& device = context.device;
    const Tensor stacked =
        context.mesh.sequence.all_to_all(narrow, device.empty_like(narrow)).wait();
    Tensor wide = device.empty(narrow.type(), {narrow.rows() / std::ssize(columns), width});
    launch(device, Fill{.out = wide});
    for_bands(wide, stacked, [&](const Tensor& to, const Tensor& from) {
      launch(device, Copy{.from = from, .to = {to, Write::kAdd}});
    });
    return wide;
  }
};

ColumnExchange in_equal_runs(int64_t width, int64_t ranks) {
  ColumnExchange exchange{width, width / ranks};
  for (int64_t rank = 0; rank < ranks; ++rank)
    exchange.columns.push_back({{Share{rank, ranks}.of(width)}});
  return exchange;
}

Value scatter_columns(Context& context, const Value& x, const ColumnExchange& exchange) {
  Value out{exchange.scatter(context, x.tensor)};
  context.tape.record(out, [&context, exchange, slot = x.slot](const Tensor& gradient) {
    slot->give(context.device, exchange.gather(context, gradient));
  });
  return out;
}

}  // namespace

Value scatter_heads(Context& context, const Value& x, const Heads& heads, Projection projection) {
  const int64_t ranks = context.mesh.sequence.size();
  if (ranks == 1) return x;
  ColumnExchange exchange{heads.width(projection),
                          HeadShard(heads, {0, ranks}).heads.width(projection)};
  for (int64_t rank = 0; rank < ranks; ++rank)
    exchange.columns.push_back(HeadShard(heads, {rank, ranks}).columns(projection));
  return scatter_columns(context, x, exchange);
}

Value scatter_heads(Context& context, const Value& x) {
  const int64_t ranks = context.mesh.sequence.size();
  return ranks == 1 ? x : scatter_columns(context, x, in_equal_runs(x.tensor.columns(), ranks));
}

Value gather_heads(Context& context, const Value& x) {
  const int64_t ranks = context.mesh.sequence.size();
  if (ranks == 1) return x;
  const ColumnExchange exchange = in_equal_runs(x.tensor.columns() * ranks, ranks);
  Value out{exchange.gather(context, x.tensor)};
  context.tape.record(out, [&context, exchange, slot = x.slot](const Tensor& gradient) {
    slot->give(context.device, exchange.scatter(context, gradient));
  });
  return out;
}

}  // namespace megalith
