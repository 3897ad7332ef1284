// A GPU emulated on the host, so that the CUDA device and the .cu files run where there is none.
//
// It stands in for the CUDA runtime, cuBLASLt and cuDNN as their manuals describe them. That finds
// wrong indices, missing barriers and misused calls. It says nothing about the real libraries, the
// code that nvcc makes, or speed.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <vector>

#include "base/integers.h"

/// Work runs as late as it can: when the host waits for it.
struct CUstream_st {  // NOLINT(readability-identifier-naming): CUDA's name.
  std::deque<std::function<void()>> queue;
  size_t finished = 0;

  size_t submitted() const { return finished + queue.size(); }

  void finish(size_t count) {
    for (; finished < count; ++finished) {
      const std::function<void()> work = std::move(queue.front());
      queue.pop_front();
      work();
    }
  }
};

namespace megalith::emulation {

/// What the next device that is opened will find.
struct Machine {
  int driver_version = CUDART_VERSION;  ///< 0 for no driver.
  int gpus = 1;
  int capability = 90;
  int64_t memory_bytes = 80 * kGiB;
  int64_t reported_bytes = 0;  ///< If not 0, the size in its properties, which limits nothing.
  int64_t taken_bytes = 0;     ///< By other processes.
  bool has_virtual_memory = true;
  bool has_cudnn = true;
  int64_t widest_cudnn_backward = 128;  ///< It refuses wider heads, and takes them forwards.

  /// Written: how many sequences each call of cuDNN had.
  std::vector<int64_t> cudnn_batches;
};

Machine& machine();

}  // namespace megalith::emulation
