// A communicator of NCCL's with the stream on which it runs.
#pragma once

#include <memory>
#include <vector>

#include "comm/link.h"
#include "comm/nccl/communicator.h"
#include "device/cuda/runtime.h"

namespace megalith {

/// Its transfers run one after the other, beside the work of the device and of other channels.
class Channel {
 public:
  /// Its communicator is split from `parent`. `compute` is the device's stream.
  Channel(cudaStream_t compute, const Communicator& parent, int colour, int rank, int most_ctas);
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  const Communicator& communicator() const { return communicator_; }

  /// A send or a receive is for the other one of two ranks.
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
