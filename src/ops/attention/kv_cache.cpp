#include "ops/attention/kv_cache.h"

#include <utility>

#include "base/error.h"
#include "kernels/copy.h"

namespace megalith {

KvCache::Entry KvCache::append(Device& device, int64_t layer, const AttentionOperands& operands) {
  const auto [added, width] = operands.k.shape();
  const int64_t length = length_ + added;
  expect(length <= capacity_, "the tokens fit their cache");
  Tensor& both = self_[layer];
  if (!both) both = device.empty(operands.k.type(), {capacity_, 2 * width});
  const auto extend = [&](const Tensor& fresh, int64_t column) {
    Tensor all = both.slice({0, column, {length, width}});
    launch(device, Copy{.from = fresh, .to = {all.row_range(length_, added)}});
    return all;
  };
  if (all_keys_.longest != length) all_keys_ = Segments::upload(device, {0, length});
  return {extend(operands.k, 0), extend(operands.v, width), all_keys_};
}

void KvCache::forward(Device& device, const AttentionSite& site, AttentionOperands& operands) {
  const Entry fresh{operands.k, operands.v, operands.key_segments};
  const Entry all = site.is_cross ? cross_.try_emplace(site.id, fresh).first->second
                                  : append(device, site.id, operands);
  operands.k = all.k;
  operands.v = all.v;
  operands.key_segments = all.segments;
  operands.reads_cache = true;
  AttentionStrategy::forward(device, site, operands);
}

Carry KvCache::carry(const Parameter* owner) {
  std::shared_ptr<Value>& state = states_[owner];
  return {std::exchange(state, std::make_shared<Value>()), state};
}

BatchedKvCache::BatchedKvCache(Device& device, const HostBatch& batch,
                               std::span<const std::shared_ptr<KvCache>> caches) {
  std::map<int64_t, Segments> by_length;
  const auto segment_of = [&](const PackedTokens& tokens, size_t index) -> ContinuedSequence {
    const Extent rows = Extent::between(tokens.offsets[index], tokens.offsets[index + 1]);
    const auto [place, is_new] = by_length.try_emplace(rows.count);
    if (is_new) place->second = Segments::upload(device, {0, rows.count});
    return {rows, place->second};
  };
  for (size_t i = 0; i < caches.size(); ++i) {
    sequences_.emplace_back(segment_of(batch, i)).strategy = caches[i];
    if (!batch.source.tokens.empty()) sources_.push_back(segment_of(batch.source, i));
  }
}

void BatchedKvCache::forward(Device& device, const AttentionSite& site,
                             AttentionOperands& operands) {
  for (size_t i = 0; i < sequences_.size(); ++i) {
    const ContinuedSequence& queries = sequences_[i];
    const ContinuedSequence& keys = site.is_cross && !sources_.empty() ? sources_[i] : queries;
    AttentionOperands own = operands;
    for (Tensor* x : {&own.q, &own.out, &own.lse})
      *x = x->row_range(queries.rows.first, queries.rows.count);
    for (Tensor* x : {&own.k, &own.v}) {
      if (*x) *x = x->row_range(keys.rows.first, keys.rows.count);
    }
    own.query_segments = queries.segments;
    own.key_segments = keys.segments;
    queries.strategy->forward(device, site, own);
  }
}

}  // namespace megalith
