#include "kernels/segments.h"

#include <algorithm>
#include <utility>

namespace megalith {

Segments Segments::upload(Device& device, std::vector<int64_t> offsets) {
  Segments segments{device.indices(offsets)};
  for (size_t i = 1; i < offsets.size(); ++i)
    segments.longest = std::max(segments.longest, offsets[i] - offsets[i - 1]);
  segments.host_offsets = std::make_shared<const std::vector<int64_t>>(std::move(offsets));
  return segments;
}

}  // namespace megalith
