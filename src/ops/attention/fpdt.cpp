#include "ops/attention/fpdt.h"

#include <algorithm>

#include "base/error.h"
#include "kernels/copy.h"
#include "ops/attention/blocks.h"

namespace megalith {

using namespace attention_blocks;

void ChunkHistory::attend(const ChunkPlace& place, AttentionOperands& own) {
  if (place.index < std::ssize(entries_)) {
    own.out = entries_[place.index].out.fetch();
    own.lse = entries_[place.index].lse.fetch();
    return;
  }
  if (place.reach > 0) prefetch_keys(place.index - 1);
  entries_.emplace_back().keys_values = {device_, host_, pack_keys_values(device_, own)};
  launch(device_, Attention{own});
  if (place.reach > 0) merge_earlier(place, own);
  if (!expects_backward_) return;
  entries_.back().out = {device_, host_, own.out};
  entries_.back().lse = {device_, host_, own.lse};
}

void ChunkHistory::attend_backward(const ChunkPlace& place, const AttentionBackward& own) {
  expect(place.index + 1 == std::ssize(entries_), "chunks get their gradients last to first");
  OffloadedTensor& from_later = entries_.back().gradient;
  from_later.prefetch();
  if (place.reach > 0) prefetch_keys(place.index - 1);
  launch(device_, own);
  if (from_later) {
    const Tensor sums = from_later.fetch();
    launch(device_, Copy{.from = keys_of(sums), .to = {own.k_gradient, Write::kAdd}});
    launch(device_, Copy{.from = values_of(sums), .to = {own.v_gradient, Write::kAdd}});
  }
  entries_.pop_back();
  if (place.reach > 0) add_earlier_gradients(place, own);
  settle();
  if (entries_.empty()) return;
  entries_.back().out.prefetch();
  entries_.back().lse.prefetch();
}

Carry ChunkHistory::carry(const ChunkPlace& place, const Parameter* owner) {
  std::vector<std::shared_ptr<Value>>& states = states_[owner];
  if (place.index == std::ssize(states)) states.push_back(std::make_shared<Value>());
  states.resize(place.index + 1);  // When a chunk is recomputed, the later ones are done.
  return {place.reach > 0 ? states[place.index - 1] : nullptr, states.back()};
}

void ChunkHistory::settle() {
  for (Entry& entry : entries_) {
    for (OffloadedTensor* offloaded : {&entry.keys_values, &entry.out, &entry.lse, &entry.gradient})
      offloaded->settle();
  }
}

void ChunkHistory::prefetch_keys(int64_t index) {
  entries_[index].keys_values.prefetch();
  entries_[index].gradient.prefetch();
}

template <class Body>
void ChunkHistory::for_earlier(const ChunkPlace& place, const AttentionOperands& own,
                               const Body& body) {
  AttentionOperands pair = of_queries(own, {0, place.continuing});
  pair.mask = {.is_causal = false};
  pair.query_segments = Segments::upload(device_, {0, place.continuing});
  for (int64_t index = place.index - 1, passed = 0; passed < place.reach; --index) {
    const Tensor both = entries_[index].keys_values.fetch();
    const int64_t count = std::min(place.reach - passed, both.rows());
    const Extent seen{both.rows() - count, count};
    pair.alibi.gap = place.continuing + passed;
    passed += count;
    pair.k = keys_of(both).row_range(seen.first, count);
    pair.v = values_of(both).row_range(seen.first, count);
    pair.key_segments = Segments::upload(device_, {0, count});
    pair.first_key_position = place.in_sample - passed;
    if (passed < place.reach) prefetch_keys(index - 1);
    body(entries_[index], seen, pair);
  }
}

void ChunkHistory::merge_earlier(const ChunkPlace& place, const AttentionOperands& own) {
  const Tensor out = own.out.row_range(0, place.continuing);
  const Tensor merged = widened(device_, out);
  for_earlier(place, own,
              [&](Entry& /*entry*/, const Extent& /*seen*/, const AttentionOperands& pair) {
                merge_block(device_, pair, merged);
              });
  launch(device_, Copy{.from = merged, .to = {out}});
}

void ChunkHistory::add_earlier_gradients(const ChunkPlace& place, const AttentionBackward& own) {
  const Tensor q_gradient = own.q_gradient.row_range(0, place.continuing);
  const Tensor q_sums = widened(device_, q_gradient);
  const auto add = [&](Entry& entry, const Extent& seen, const AttentionOperands& pair) {
    const Tensor terms =
        block_backward(device_, pair, own.out_gradient.row_range(0, pair.q.rows()), q_sums);
    settle();
    const Tensor sums =
        entry.gradient ? entry.gradient.fetch() : zero_sums(device_, {seen.end(), terms.columns()});
    launch(device_,
           Copy{.from = terms, .to = {sums.row_range(seen.first, seen.count), Write::kAdd}});
    entry.gradient = {device_, host_, sums};
  };
  for_earlier(place, own.operands, add);
  launch(device_, Copy{.from = q_sums, .to = {q_gradient}});
}

}  // namespace megalith
