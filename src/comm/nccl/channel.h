// An NCCL communicator and its CUDA stream.
#pragma once

#include <memory>
#include <vector>

#include "comm/link.h"
#include "comm/nccl/communicator.h"
#include "device/cuda/runtime.h"

namespace megalith {

/// Its transfers run in order, and overlap with computation and with other channels.
class Channel {
 public:
  /// Its communicator is split from `parent`. `compute` is the device's stream.
  Channel(cudaStream_t compute, const Communicator& parent, int color, int rank, int max_ctas);
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  const Communicator& communicator() const { return communicator_; }

  /// Sends and receives need a channel of exactly two ranks.
  std::unique_ptr<Transfer> start(const Message& message);

 private:
  using Event = Owned<cudaEvent_t>;
  class Queued;

  void queue(const Message& message);
  void queue_all_to_all(const Message& message);
  Event record(cudaStream_t stream);
  void await(cudaStream_t stream, Event event);

  Nccl& nccl_;
  cudaStream_t compute_;
  int rank_;
  Owned<cudaStream_t> stream_;
  Communicator communicator_;
  std::vector<Event> spare_events_;
};

}  // namespace megalith
