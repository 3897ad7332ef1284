// Host-to-device copies that do not wait for the GPU. The bytes pass through a ring of pinned
// buffers, and the host waits only if it gets a whole ring ahead.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "device/gpu/gpu_queue.h"

namespace megalith {

class StagingRing {
 public:
  explicit StagingRing(GpuQueue& queue);

  /// `from` is free again on return.
  void upload(const std::byte* from, std::byte* to, int64_t bytes);

 private:
  struct Section {
    std::shared_ptr<std::byte> memory;
    std::unique_ptr<GpuEvent> emptied;  ///< Follows the last copy out of it.
  };

  void enter_next_section();

  GpuQueue& queue_;
  std::vector<Section> sections_;
  size_t current_ = 0;
  int64_t used_ = 0;  // Of the current section.
};

}  // namespace megalith
