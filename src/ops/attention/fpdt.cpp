#include "ops/attention/fpdt.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "kernels/attention.h"
#include "kernels/copy.h"

namespace megalith {
namespace {

Tensor keys_of(const Tensor& both) { return both.column_range(0, both.columns() / 2); }

Tensor values_of(const Tensor& both) {
  return both.column_range(both.columns() / 2, both.columns() / 2);
}

Tensor widened(Device& device, const Tensor& x) {
  Tensor wide = device.empty(DType::kF32, x.shape());
  launch(device, Copy{.from = x, .to = {wide}});
  return wide;
}

Tensor zeros(Device& device, Shape shape) {
  Tensor sums = device.empty(DType::kF32, shape);
  launch(device, Fill{.out = sums});
  return sums;
}

}  // namespace

void ChunkHistory::attend(const ChunkPlace& place, AttentionOperands& own) {
  if (place.index < std::ssize(entries_)) {
    own.out = entries_[place.index].out.fetch();
    own.lse = entries_[place.index].lse.fetch();
    return;
  }
  if (place.reach > 0) prefetch_keys(place.index - 1);
  const Tensor both = device_.empty(own.k.type(), {own.k.rows(), 2 * own.k.columns()});
  launch(device_, Copy{.from = own.k, .to = {keys_of(both)}});
  launch(device_, Copy{.from = own.v, .to = {values_of(both)}});
  entries_.emplace_back().keys_values = {device_, host_, both};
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
  AttentionOperands pair = own;
  for (Tensor* by_query :
       {&pair.q, &pair.out, &pair.lse, &pair.dropout.origins, &pair.largest_scores}) {
    if (*by_query) *by_query = by_query->row_range(0, place.continuing);
  }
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
  for_earlier(place, own, [&](Entry& /*entry*/, const Extent& /*seen*/, AttentionOperands pair) {
    const Tensor lse = std::exchange(pair.lse, device_.empty_like(pair.lse));
    pair.out = device_.empty_like(out);
    launch(device_, Attention{pair});
    launch(device_, MergeAttention{merged, lse, widened(device_, pair.out), pair.lse});
  });
  launch(device_, Copy{.from = merged, .to = {out}});
}

void ChunkHistory::add_earlier_gradients(const ChunkPlace& place, const AttentionBackward& own) {
  const Tensor q_gradient = own.q_gradient.row_range(0, place.continuing);
  const Tensor q_sums = widened(device_, q_gradient);
  const auto add = [&](Entry& entry, const Extent& seen, const AttentionOperands& pair) {
    const Tensor q_terms = device_.empty_like(pair.q);
    const Tensor terms = device_.empty(pair.k.type(), {seen.count, 2 * pair.k.columns()});
    launch(device_, AttentionBackward{.operands = pair,
                                      .out_gradient = own.out_gradient.row_range(0, pair.q.rows()),
                                      .q_gradient = q_terms,
                                      .k_gradient = keys_of(terms),
                                      .v_gradient = values_of(terms)});
    launch(device_, Copy{.from = q_terms, .to = {q_sums, Write::kAdd}});
    settle();
    const Tensor sums =
        entry.gradient ? entry.gradient.fetch() : zeros(device_, {seen.end(), terms.columns()});
    launch(device_,
           Copy{.from = terms, .to = {sums.row_range(seen.first, seen.count), Write::kAdd}});
    entry.gradient = {device_, host_, sums};
  };
  for_earlier(place, own.operands, add);
  launch(device_, Copy{.from = q_sums, .to = {q_gradient}});
}

}  // namespace megalith
