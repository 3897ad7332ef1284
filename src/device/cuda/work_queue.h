// The stream on which a GPU does its work, and which may gather kernels into CUDA graphs.
//
// Kernels that follow each other are then captured, and start together as soon as anything else
// needs the stream. Each such run is captured anew and only updates the graph that its kernels had
// before, so no address or size need stay the same. That spares the card the gaps between kernels,
// and the host nothing.
#pragma once

#include <cstdint>
#include <map>

#include "device/cuda/runtime.h"

namespace megalith {

class WorkQueue {
 public:
  explicit WorkQueue(bool uses_graphs) : uses_graphs_(uses_graphs) {}
  WorkQueue(const WorkQueue&) = delete;
  WorkQueue& operator=(const WorkQueue&) = delete;
  ~WorkQueue() { cudaStreamSynchronize(stream()); }

  /// For a copy, an event or a wait, which then follows all kernels so far. Do not keep it.
  cudaStream_t stream() noexcept;

  /// For one launch. `kernel` tells it from others.
  cudaStream_t stream_for(const void* kernel);

  /// Waits for all the work, and throws if any has failed.
  void finish();

 private:
  cudaError_t launch_captured();

  bool uses_graphs_;
  Owned<cudaStream_t> stream_ = create_stream();
  int captured_ = 0;
  uint64_t signature_ = 0;  // A hash of the captured kernels.
  std::map<uint64_t, Owned<cudaGraphExec_t>> graphs_;
  cudaError_t failure_ = cudaSuccess;
};

}  // namespace megalith
