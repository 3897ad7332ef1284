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
  return {extend(operands.k, 0), extend(operands.v, width), Segments::upload(device, {0, length})};
}

void KvCache::forward(Device& device, const AttentionSite& site, AttentionOperands& operands) {
  const Entry fresh{operands.k, operands.v, operands.key_segments};
  const Entry all = site.is_cross ? cross_.try_emplace(site.id, fresh).first->second
                                  : append(device, site.id, operands);
  operands.k = all.k;
  operands.v = all.v;
  operands.key_segments = all.segments;
  AttentionStrategy::forward(device, site, operands);
}

Carry KvCache::carry(const Parameter* owner) {
  std::shared_ptr<Value>& state = states_[owner];
  return {std::exchange(state, std::make_shared<Value>()), state};
}

}  // namespace megalith
