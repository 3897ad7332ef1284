// Host-to-device copies that do not wait for the GPU. The bytes pass through a ring of pinned
// buffers, and the host waits only if it gets a whole ring ahead.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "device/cuda/runtime.h"

namespace megalith {

class StagingRing {
 public:
  explicit StagingRing(cudaStream_t stream);

  /// `from` is free again on return.
  void upload(const std::byte* from, std::byte* to, int64_t bytes);

 private:
  struct Section {
    Owned<void*> memory;
    Owned<cudaEvent_t> emptied;  ///< Follows the last copy out of it.
  };

  void enter_next_section();

  cudaStream_t stream_;
  std::vector<Section> sections_;
  size_t current_ = 0;
  int64_t used_ = 0;  // Of the current section.
};

}  // namespace megalith
