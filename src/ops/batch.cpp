#include "ops/batch.h"

#include <algorithm>

namespace megalith {

Batch upload(Device& device, const HostBatch& host) {
  int64_t longest = 0;
  for (size_t i = 1; i < host.offsets.size(); ++i) {
    longest = std::max(longest, host.offsets[i] - host.offsets[i - 1]);
  }
  return {.tokens = device.indices(host.tokens),
          .labels = host.labels.empty() ? Tensor() : device.indices(host.labels),
          .positions = device.indices(host.positions),
          .origins = host.origins.empty() ? Tensor() : device.indices(host.origins, 2),
          .segments = {device.indices(host.offsets), longest}};
}

}  // namespace megalith
