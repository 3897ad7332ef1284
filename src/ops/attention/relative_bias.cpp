#include "ops/attention/relative_bias.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/copy.h"
#include "kernels/embed.h"

namespace megalith {
namespace {

/// In fp32, whose rounding decides the borders of the published models' buckets.
int64_t bucket_of(int64_t distance, int64_t buckets, int64_t max_distance) {
  const int64_t exact = buckets / 2;
  if (distance < exact) return distance;
  const float span = std::log(static_cast<double>(max_distance) / static_cast<double>(exact));
  const float part = std::log(static_cast<float>(distance) / static_cast<float>(exact)) / span;
  return std::min(exact + static_cast<int64_t>(part * static_cast<float>(buckets - exact)),
                  buckets - 1);
}

}  // namespace

Tensor distance_buckets(Device& device, const RelativeSettings& settings, bool is_causal) {
  const int64_t reach = settings.max_distance;
  const int64_t each_side = is_causal ? settings.buckets : settings.buckets / 2;
  std::vector<int64_t> buckets(2 * reach + 1);
  for (int64_t distance = 1; distance <= reach; ++distance) {
    const int64_t bucket = bucket_of(distance, each_side, reach);
    buckets[reach - distance] = bucket;
    if (!is_causal) buckets[reach + distance] = each_side + bucket;
  }
  return device.indices(buckets);
}

Value relative_bias(Context& context, const RelativeBiasWeights& bias) {
  Device& device = context.device;
  const Tensor table = bias.table->value();
  const Tensor rows = device.empty(table.type(), {bias.buckets.rows(), table.columns()});
  launch(device, Embed{.ids = bias.buckets, .table = table, .out = rows});
  Value out{device.empty(DType::kF32, rows.shape())};
  launch(device, Copy{.from = rows, .to = {out.tensor}});
  context.tape.record(out, [&device, bias](const Tensor& gradient) {
    if (!bias.table->is_trained()) return;
    launch(device,
           EmbedBackward{.ids = bias.buckets,
                         .out_gradient = gradient,
                         .table_gradient = zero_unless_adding(device, bias.table->gradient())});
  });
  return out;
}

}  // namespace megalith
