// The sequences that are packed into a batch.
#pragma once

#include <memory>
#include <vector>

#include "base/host_device.h"
#include "device/device.h"

namespace megalith {

/// Consecutive, non-empty token ranges that cover all rows: FlashAttention's cu_seqlens.
struct Segments {
  Tensor offsets;  ///< int64 [count + 1, 1]
  std::shared_ptr<const std::vector<int64_t>> host_offsets;
  int64_t longest = 0;  ///< In tokens.

  static Segments upload(Device& device, std::vector<int64_t> offsets);

  int64_t count() const { return offsets.rows() - 1; }
};

/// Finds a token's segment, from the offsets on the device.
struct SegmentFinder {
  explicit SegmentFinder(const Segments& segments)
      : offsets(segments.offsets.data<int64_t>()), count(segments.count()) {}

  MEGALITH_HOST_DEVICE int64_t tokens_before(int64_t token) const {
    return token - offsets[segment_of(token)];
  }

  MEGALITH_HOST_DEVICE int64_t tokens_after(int64_t token) const {
    return offsets[segment_of(token) + 1] - token - 1;
  }

  MEGALITH_HOST_DEVICE int64_t segment_of(int64_t token) const {
    int64_t segment = 0;
    for (int64_t past = count; past - segment > 1;) {
      const int64_t middle = (segment + past) / 2;
      (offsets[middle] <= token ? segment : past) = middle;
    }
    return segment;
  }

  const int64_t* offsets;
  int64_t count;
};

}  // namespace megalith
