#include "optim/weight_average.h"

#include "kernels/copy.h"
#include "offload/offload_store.h"
#include "optim/optimizer_settings.h"

namespace megalith {

WeightAverage::WeightAverage(Device& device, OffloadStore* offload, std::span<const Shard> shards,
                             double decay)
    : device_(device), offload_(offload), decay_(static_cast<float>(decay)) {
  if (decay == 0) return;
  for (const Shard& shard : shards) {
    const int64_t size = shard.held.count;
    shards_.push_back(
        {shard,
         {offload != nullptr ? offload->zeros(offload->settings().optimizer, DType::kF32, size)
                             : flat_zeros(device, DType::kF32, size)}});
  }
}

void WeightAverage::restart() const {
  visit(Access::kWrite, [](Device& device, const Tensor& weights, const Tensor& average) {
    launch(device, Copy{.from = weights, .to = {average}});
  });
}

// The second factor comes from the rounded decay, so that the two add up to 1. Any excess would
// grow by 1 / (1 - decay).
void WeightAverage::update() const {
  visit(Access::kUpdate, [&](Device& device, const Tensor& weights, const Tensor& average) {
    launch(device, Copy{.from = average, .to = {average}, .scale = decay_});
    launch(device, Copy{.from = weights, .to = {average, Write::kAdd}, .scale = 1 - decay_});
  });
}

void WeightAverage::list(Holding holding, std::vector<PlacedTensor>& out) const {
  for (const auto& [shard, state] : shards_) shard.list(state[0], kEmaSuffix, holding, out);
}

int64_t WeightAverage::bytes() const {
  int64_t total = 0;
  for (const auto& [shard, state] : shards_) total += state[0].bytes();
  return total;
}

void WeightAverage::visit(Access access, const Visitor& visitor) const {
  if (offload_ == nullptr) {
    for (const auto& [shard, state] : shards_) visitor(device_, shard.master, state[0]);
    return;
  }
  for_each_window(*offload_, shards_, {.master = Access::kRead, .state = access},
                  [&](const ShardWithState& window) {
                    visitor(offload_->cpu(), window.shard.master, window.state[0]);
                  });
}

}  // namespace megalith
