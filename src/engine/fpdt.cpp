#include "engine/fpdt.h"

#include <memory>
#include <utility>
#include <vector>

#include "kernels/copy.h"
#include "ops/attention/fpdt.h"

namespace megalith {
namespace {

/// Cuts a value into runs of rows, whose gradients together are the value's.
class RowSplitter {
 public:
  RowSplitter(Context& context, const Value& whole) : context_(context), whole_(whole.tensor) {
    context.tape.record([&device = context.device, slot = whole.slot, gradient = gradient_] {
      slot->give(device, std::exchange(*gradient, {}));
    });
  }

  Value cut(const Extent& rows) {
    Value piece{whole_.row_range(rows.first, rows.count)};
    context_.tape.record(piece, [&device = context_.device, all = gradient_, shape = whole_.shape(),
                                 rows](const Tensor& gradient) {
      if (!*all) *all = device.empty(gradient.type(), shape);
      launch(device, Copy{.from = gradient, .to = {all->row_range(rows.first, rows.count)}});
    });
    return piece;
  }

 private:
  Context& context_;
  Tensor whole_;
  std::shared_ptr<Tensor> gradient_ = std::make_shared<Tensor>();
};

}  // namespace

Value run_in_chunks(Context& context, const ChunkedBatch& batch, const Layer& block, const Value& x,
                    ActivationStash& stash, HostLink* host) {
  Device& device = context.device;
  const auto history = std::make_shared<ChunkHistory>(device, host, context.tape.records());
  RowSplitter input(context, x);
  Value out{device.empty_like(x.tensor)};
  std::vector<std::pair<Extent, Slot>> results;
  Extent rows;
  for (const auto& [tokens, place] : batch.chunks) {
    Batch chunk = tokens;
    chunk.attention = std::make_shared<ChunkAttention>(history, place);
    rows = {rows.end(), chunk.stream.count};
    const Value result = stash.recompute(context, {input.cut(rows)}, block.inputs,
                                         [&context, &block, chunk](const Values& in) {
                                           return block.forward(context, chunk, in);
                                         })[0];
    history->settle();
    launch(device,
           Copy{.from = result.tensor, .to = {out.tensor.row_range(rows.first, rows.count)}});
    results.emplace_back(rows, result.slot);
  }
  context.tape.record(out, [&device, results](const Tensor& gradient) {
    for (const auto& [run, slot] : results)
      slot->give(device, gradient.row_range(run.first, run.count));
  });
  return out;
}

}  // namespace megalith
