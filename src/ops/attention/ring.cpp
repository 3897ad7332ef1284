#include "ops/attention/ring.h"

#include <algorithm>
#include <vector>

#include "kernels/copy.h"
#include "kernels/embed.h"
#include "ops/attention/blocks.h"

namespace megalith {
namespace {

using namespace attention_blocks;

/// The log-sum-exp before a query's first block. MergeAttention needs a finite one.
constexpr float kLseOfNoKeys = -1e30F;

/// One call of the kernel: rows of this rank's queries, and rows of some rank's keys.
struct RingBlock {
  Extent queries;
  Extent keys;
  bool is_diagonal = false;  ///< Each of this rank's pieces attends to itself, causally.
  int64_t first_key_position = 0;
  int64_t gap = 0;     ///< By how many positions the last query follows the last key.
  int64_t window = 0;  ///< How many keys the last query sees, unless it sees all.
};

/// Rows of keys and values that go to a rank or come from it.
struct PeerRows {
  int peer = 0;
  Extent rows;
};

struct RingStep {
  std::vector<RingBlock> blocks;
  PeerRows received;
  PeerRows sent;
};

/// Leaves out the queries and keys whose scores the window hides, so it may have no queries at all.
RingBlock block_between(const ContextPiece& queries, const ContextPiece& keys, int64_t window) {
  const int64_t nearest = queries.position - (keys.position + keys.rows.count - 1);
  const int64_t most = window > 0 ? window - nearest : INT64_MAX;
  const int64_t seeing = std::clamp<int64_t>(most, 0, queries.rows.count);
  const int64_t seen = std::clamp<int64_t>(most, 0, keys.rows.count);
  const int64_t gap = nearest + seeing - 1;
  return {.queries = {queries.rows.first, seeing},
          .keys = {keys.rows.end() - seen, seen},
          .first_key_position = keys.position + keys.rows.count - seen,
          .gap = gap,
          .window = window > 0 && window - gap < seen ? window - gap : 0};
}

/// The blocks between one rank's queries and one rank's keys, except those on the causal diagonal.
std::vector<RingBlock> blocks_between(const std::vector<ContextPiece>& all_queries,
                                      const std::vector<ContextPiece>& all_keys,
                                      const AttentionMask& mask) {
  std::vector<RingBlock> blocks;
  for (const ContextPiece& queries : all_queries) {
    for (const ContextPiece& keys :
         std::ranges::equal_range(all_keys, queries.segment, {}, &ContextPiece::segment)) {
      if (mask.is_causal && keys.position >= queries.position) continue;
      const RingBlock block = block_between(queries, keys, mask.window);
      if (block.queries.count > 0) blocks.push_back(block);
    }
  }
  return blocks;
}

/// From the first key that any block reads to the last.
Extent keys_read_by(const std::vector<RingBlock>& blocks) {
  Extent all = blocks.empty() ? Extent() : blocks.front().keys;
  for (const RingBlock& block : blocks) {
    all = Extent::between(std::min(all.first, block.keys.first),
                          std::max(all.end(), block.keys.end()));
  }
  return all;
}

/// The result has the shape of `x`, but only the rows that are received are defined.
Pending exchange_rows(Device& device, Group& ranks, const Tensor& x, const PeerRows& sent,
                      const PeerRows& received) {
  if (sent.peer == ranks.rank()) return {{.to = x}, nullptr};
  const auto slices = [&](const PeerRows& part) -> std::vector<PeerSlice> {
    if (part.rows.count == 0) return {};
    return {{part.peer, {part.rows.first * x.columns(), part.rows.count * x.columns()}}};
  };
  return ranks.all_to_all(x, slices(sent), device.empty_like(x), slices(received));
}

Tensor rows_in(const Tensor& x, const Extent& rows) { return x.row_range(rows.first, rows.count); }

/// The kernel aligns a block's last query with its last key, so the block needs a relative bias
/// that is shifted by the gap. Returns the rows of the model's bias that make it up.
Tensor shifted_bias_rows(Device& device, const Tensor& bias, const RingBlock& block) {
  const int64_t reach = bias.rows() / 2;
  const int64_t own_reach =
      std::min(reach + std::abs(block.gap), std::max(block.queries.count, block.keys.count));
  std::vector<int64_t> rows;
  for (int64_t distance = -own_reach; distance <= own_reach; ++distance)
    rows.push_back(reach + std::clamp(distance - block.gap, -reach, reach));
  return device.indices(rows);
}

AttentionOperands operands_of_block(Device& device, const AttentionOperands& all,
                                    const RingBlock& block, const Tensor& keys_values) {
  AttentionOperands part = of_queries(all, block.queries);
  part.k = keys_of(rows_in(keys_values, block.keys));
  part.v = values_of(rows_in(keys_values, block.keys));
  if (const Tensor& bias = all.relative_bias) {
    const Tensor rows = shifted_bias_rows(device, bias, block);
    part.relative_bias = device.empty(DType::kF32, {rows.rows(), bias.columns()});
    launch(device, Embed{.ids = rows, .table = widened(device, bias), .out = part.relative_bias});
  }
  if (block.is_diagonal) return part;
  part.mask = {.is_causal = false, .window = block.window};
  part.query_segments = Segments::upload(device, {0, block.queries.count});
  part.key_segments = Segments::upload(device, {0, block.keys.count});
  part.first_key_position = block.first_key_position;
  part.alibi.gap = block.gap;
  return part;
}

/// Adds to the gradients of the queries and of the bias, and returns that of the keys and values.
Tensor ring_block_backward(Device& device, const AttentionBackward& all, const RingBlock& block,
                           const Tensor& keys_values, const Tensor& q_sums) {
  const AttentionOperands part = operands_of_block(device, all.operands, block, keys_values);
  const Tensor& bias = all.bias_gradient.tensor;
  const Tensor shifted = bias ? device.empty_like(part.relative_bias) : Tensor();
  Tensor terms = block_backward(device, part, rows_in(all.out_gradient, block.queries),
                                rows_in(q_sums, block.queries), {shifted});
  if (!bias) return terms;
  const Tensor sums = zero_sums(device, bias.shape());
  launch(device, EmbedBackward{shifted_bias_rows(device, bias, block), shifted, sums});
  launch(device, Copy{.from = sums, .to = {bias, Write::kAdd}});
  return terms;
}

}  // namespace

template <class Body>
void RingAttention::for_steps(Device& device, const AttentionSite& site,
                              const AttentionOperands& operands, const Body& body) {
  const int rank = ranks_.rank();
  const ContextSplit& keys = site.is_cross ? *source_ : *tokens_;
  const auto blocks = [&](int query_rank, int key_rank) {
    return blocks_between(tokens_->pieces(query_rank), keys.pieces(key_rank), site.mask);
  };
  const Tensor own = pack_keys_values(device, operands);
  const Extent all{0, own.rows()};
  RingStep step{.received = {rank, all}, .sent = {rank, all}};
  if (site.mask.is_causal)
    step.blocks.push_back({.queries = all, .keys = all, .is_diagonal = true});
  Tensor held = own;
  for (int places = 1; places <= ranks_.size(); ++places) {
    const int from = (rank + ranks_.size() - places) % ranks_.size();
    const int to = (rank + places) % ranks_.size();
    RingStep next{.blocks = blocks(rank, from), .sent = {to, keys_read_by(blocks(to, rank))}};
    next.received = {from, keys_read_by(next.blocks)};
    Pending arriving = exchange_rows(device, ranks_, own, next.sent, next.received);
    body(step, held);
    held = arriving.wait();
    step = std::move(next);
  }
  body(step, held);
}

void RingAttention::forward(Device& device, const AttentionSite& site,
                            AttentionOperands& operands) {
  const Tensor sums = zero_sums(device, operands.out.shape());
  launch(device, Fill{operands.lse, kLseOfNoKeys});
  for_steps(device, site, operands, [&](const RingStep& step, const Tensor& keys_values) {
    for (const RingBlock& block : step.blocks) {
      merge_block(device, operands_of_block(device, operands, block, keys_values),
                  rows_in(sums, block.queries));
    }
  });
  launch(device, Copy{.from = sums, .to = {operands.out}});
}

void RingAttention::backward(Device& device, const AttentionSite& site,
                             const AttentionBackward& kernel) {
  const Tensor& k = kernel.operands.k;
  const Tensor q_sums = zero_sums(device, kernel.operands.q.shape());
  const Tensor sums = zero_sums(device, {k.rows(), 2 * k.columns()});
  Pending returning;
  Extent returning_rows;
  const auto add_returned = [&] {
    const Tensor terms = returning.wait();
    if (returning_rows.count == 0) return;
    launch(device, Copy{.from = rows_in(terms, returning_rows),
                        .to = {rows_in(sums, returning_rows), Write::kAdd}});
  };
  for_steps(device, site, kernel.operands, [&](const RingStep& step, const Tensor& keys_values) {
    const Tensor terms = device.empty_like(keys_values);
    if (step.received.rows.count > 0) launch(device, Fill{rows_in(terms, step.received.rows)});
    for (const RingBlock& block : step.blocks) {
      launch(device, Copy{.from = ring_block_backward(device, kernel, block, keys_values, q_sums),
                          .to = {rows_in(terms, block.keys), Write::kAdd}});
    }
    add_returned();
    returning = exchange_rows(device, ranks_, terms, step.received, step.sent);
    returning_rows = step.sent.rows;
  });
  add_returned();
  launch(device, Copy{.from = q_sums, .to = {kernel.q_gradient}});
  launch(device, Copy{.from = keys_of(sums), .to = {kernel.k_gradient}});
  launch(device, Copy{.from = values_of(sums), .to = {kernel.v_gradient}});
}

}  // namespace megalith
