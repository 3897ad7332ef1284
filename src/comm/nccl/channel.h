// NCCL's functions, and a communicator with the stream on which it runs.
#pragma once

#include <nccl.h>

#include <memory>
#include <vector>

#include "comm/link.h"
#include "device/cuda/shared_library.h"
#include "device/cuda/work_queue.h"

namespace megalith {

/// The loaded library, with all communicators of this process.
struct Nccl {
  void* library;
  std::vector<ncclComm_t> communicators;

  decltype(&ncclGetVersion) get_version = find<decltype(get_version)>("ncclGetVersion");
  decltype(&ncclGetErrorString) error_name = find<decltype(error_name)>("ncclGetErrorString");
  decltype(&ncclGetLastError) last_error = find<decltype(last_error)>("ncclGetLastError");
  decltype(&ncclGetUniqueId) get_id = find<decltype(get_id)>("ncclGetUniqueId");
  decltype(&ncclCommInitRank) join = find<decltype(join)>("ncclCommInitRank");
  decltype(&ncclCommDestroy) destroy = find<decltype(destroy)>("ncclCommDestroy");
  decltype(&ncclCommAbort) abort = find<decltype(abort)>("ncclCommAbort");
  decltype(&ncclGroupStart) group_start = find<decltype(group_start)>("ncclGroupStart");
  decltype(&ncclGroupEnd) group_end = find<decltype(group_end)>("ncclGroupEnd");
  decltype(&ncclAllReduce) all_reduce = find<decltype(all_reduce)>("ncclAllReduce");
  decltype(&ncclAllGather) all_gather = find<decltype(all_gather)>("ncclAllGather");
  decltype(&ncclReduceScatter) reduce_scatter = find<decltype(reduce_scatter)>("ncclReduceScatter");
  decltype(&ncclSend) send = find<decltype(send)>("ncclSend");
  decltype(&ncclRecv) receive = find<decltype(receive)>("ncclRecv");

  template <class Function>
  Function find(const char* name) const {
    return reinterpret_cast<Function>(find_symbol(library, name));
  }

  /// Throws "NCCL cannot <action>: ..." unless all is well.
  void check(ncclResult_t status, const char* action) const;

  /// After a failure, when kernels may be waiting for ranks that will never answer.
  void abort_all();
};

/// Its transfers run one after the other, beside the work of the device and of other channels.
class Channel {
 public:
  /// Returns when all `size` ranks have come with the same id.
  Channel(Nccl& nccl, WorkQueue& compute, const ncclUniqueId& id, int size, int rank);
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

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
  WorkQueue& compute_;
  int rank_;
  Owned<cudaStream_t> stream_;
  ncclComm_t communicator_ = nullptr;
  std::vector<Event> spare_events_;
};

}  // namespace megalith
