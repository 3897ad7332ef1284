#include "comm/nccl/channel.h"

#include <exception>
#include <utility>

namespace megalith {
namespace {

ncclDataType_t type_of(const Tensor& x) {
  if (x.type() == DType::kBF16) return ncclBfloat16;
  if (x.type() == DType::kF16) return ncclFloat16;
  if (x.type() == DType::kI64) return ncclInt64;
  return x.type() == DType::kF64 ? ncclFloat64 : ncclFloat32;
}

/// A transfer that queues behind a GEMM delays the other ranks too.
Owned<cudaStream_t> create_high_priority_stream() {
  int highest = 0;
  check_cuda(cudaDeviceGetStreamPriorityRange(nullptr, &highest), "create a stream");
  cudaStream_t stream = nullptr;
  check_cuda(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, highest),
             "create a stream");
  return {stream, cudaStreamDestroy};
}

}  // namespace

class Channel::Queued final : public Transfer {
 public:
  explicit Queued(Channel& channel)
      : channel_(channel), end_(channel.record(channel.stream_.get())) {}

  void wait() override { channel_.await(channel_.compute_, std::move(end_)); }

 private:
  Channel& channel_;
  Event end_;
};

Channel::Channel(cudaStream_t compute, const Communicator& parent, int color, int rank,
                 int max_ctas)
    : nccl_(parent.nccl()),
      compute_(compute),
      rank_(rank),
      stream_(create_high_priority_stream()),
      communicator_(parent, color, rank, max_ctas) {}

// After a failure its work may never end, and the communicator is aborted instead.
Channel::~Channel() {
  if (std::uncaught_exceptions() == 0) cudaStreamSynchronize(stream_.get());
}

std::unique_ptr<Transfer> Channel::start(const Message& message) {
  await(stream_.get(), record(compute_));
  queue(message);
  return std::make_unique<Queued>(*this);
}

void Channel::queue(const Message& message) {
  const Tensor& from = message.from;
  const Tensor& to = message.to;
  const auto call = [&](auto* function, auto... arguments) {
    nccl_.check(function(arguments..., communicator_.get(), stream_.get()), "start a transfer");
  };
  switch (message.kind) {
    case Collective::kAllReduce:
      return call(nccl_.all_reduce, from.data(), to.data(), to.size(), type_of(to), ncclSum);
    case Collective::kReduceScatter:
      return call(nccl_.reduce_scatter, from.data(), to.data(), to.size(), type_of(to), ncclSum);
    case Collective::kAllGather:
      return call(nccl_.all_gather, from.data(), to.data(), from.bytes(), ncclUint8);
    case Collective::kAllToAll:
      return queue_all_to_all(message);
    case Collective::kSend:
      return call(nccl_.send, from.data(), from.bytes(), ncclUint8, 1 - rank_);
    case Collective::kReceive:
      return call(nccl_.receive, to.data(), to.bytes(), ncclUint8, 1 - rank_);
  }
}

void Channel::queue_all_to_all(const Message& message) {
  const auto queue_slices = [&](auto* function, const Tensor& x, const auto& slices) {
    for (const auto& [peer, elements] : slices) {
      const Tensor part = x.view({1, elements.count}, elements.first);
      // The end of the group reports their errors.
      function(part.data(), part.bytes(), ncclUint8, peer, communicator_.get(), stream_.get());
    }
  };
  nccl_.check(nccl_.group_start(), "start an all-to-all");
  queue_slices(nccl_.send, message.from, message.sent);
  queue_slices(nccl_.receive, message.to, message.received);
  nccl_.check(nccl_.group_end(), "start an all-to-all");
}

Channel::Event Channel::record(cudaStream_t stream) {
  if (spare_events_.empty()) {
    cudaEvent_t created = nullptr;
    check_cuda(cudaEventCreateWithFlags(&created, cudaEventDisableTiming), "create an event");
    spare_events_.emplace_back(created, cudaEventDestroy);
  }
  Event event = std::move(spare_events_.back());
  spare_events_.pop_back();
  check_cuda(cudaEventRecord(event.get(), stream), "record an event");
  return event;
}

// A stream waits for the event's state at the time of the call, so the event can be reused at once.
void Channel::await(cudaStream_t stream, Event event) {
  check_cuda(cudaStreamWaitEvent(stream, event.get(), 0), "order two streams");
  spare_events_.push_back(std::move(event));
}

}  // namespace megalith
