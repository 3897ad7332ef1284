// Collectives between GPUs, ordered with the device's work by events and never by the host.
//
// NCCL runs a communicator's operations in order, and a send ends only when it is received. So each
// route has a communicator of two ranks to itself. NCCL also connects two ranks at their first
// message, and blocks the host until both are there, so each route is used once as it is opened.
// The first collective of each kind may still wait for the group, whose ranks all come to it.
#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "comm/host_memory.h"
#include "comm/nccl/channel.h"
#include "comm/nccl/gpus.h"
#include "device/cuda/cuda_device.h"

namespace megalith {
namespace {

Tensor host_ids(int64_t count) {
  constexpr auto kBytes = static_cast<int64_t>(sizeof(ncclUniqueId));
  return {reserve_host_memory(count * kBytes), DType::kU8, {count, kBytes}};
}

class NcclLink final : public Link {
 public:
  NcclLink(Nccl& nccl, CudaDevice& device, std::unique_ptr<Link> host, int size, int rank)
      : nccl_(nccl),
        device_(device),
        host_(std::move(host)),
        size_(size),
        rank_(rank),
        collectives_(nccl, device.queue(), id_of_group(), size, rank) {}

  void open_routes() override {
    for (const Route& route : routes_among(size_)) {
      if (route.from == rank_ || route.to == rank_) open(route);
    }
  }

  std::unique_ptr<Transfer> start(const Message& message) override {
    if (!is_for_one_peer(message)) return collectives_.start(message);
    const Route route = message.kind == Collective::kSend
                            ? Route{message.lane, rank_, message.peer}
                            : Route{message.lane, message.peer, rank_};
    const auto found = std::ranges::find(routes_, route, &OpenRoute::route);
    expect(found != routes_.end(), "a message takes an open route");
    return found->channel->start(message);
  }

 private:
  struct OpenRoute {
    Route route;
    std::unique_ptr<Channel> channel;
  };

  /// Only one rank of a communicator may make its id.
  Tensor new_id(bool is_made_here) const {
    const Tensor id = host_ids(1);
    std::memset(id.data(), 0, id.bytes());
    if (is_made_here) nccl_.check(nccl_.get_id(id.data<ncclUniqueId>()), "make an id");
    return id;
  }

  ncclUniqueId id_of_group() {
    const Message gather{Collective::kAllGather, new_id(rank_ == 0), host_ids(size_)};
    host_->start(gather)->wait();
    return *gather.to.data<ncclUniqueId>();
  }

  void open(const Route& route) {
    const bool sends = route.from == rank_;
    const auto message_of = [&](const Tensor& x) {
      return sends ? Message{Collective::kSend, x, {}, route.to, route.lane}
                   : Message{Collective::kReceive, {}, x, route.from, route.lane};
    };
    const Tensor id = new_id(sends);
    host_->start(message_of(id))->wait();
    routes_.push_back(
        {route, std::make_unique<Channel>(nccl_, device_.queue(), *id.data<ncclUniqueId>(), 2,
                                          sends ? 0 : 1)});
    const Tensor greeting = device_.empty(DType::kF32, {1, 1});
    start(message_of(greeting))->wait();
    check_cuda(cudaStreamSynchronize(device_.queue().stream()), "reach a neighbouring stage");
  }

  Nccl& nccl_;
  CudaDevice& device_;
  std::unique_ptr<Link> host_;
  int size_;
  int rank_;
  Channel collectives_;
  std::vector<OpenRoute> routes_;
};

}  // namespace

OpenedNccl open_nccl() {
  const std::string name = fmt::format("libnccl.so.{}", NCCL_MAJOR);
  void* library = load_library(name);
  if (library == nullptr) library = load_library(MEGALITH_NCCL_FOLDER "/" + name);
  if (library == nullptr)
    return {.state = fmt::format("{} is not on LD_LIBRARY_PATH, or cannot be loaded", name)};
  const auto nccl = std::make_shared<Nccl>(Nccl{library});
  int version = 0;
  nccl->check(nccl->get_version(&version), "tell its version");
  return {[nccl](Device& device, std::unique_ptr<Link> host, int size, int rank) {
            return std::make_unique<NcclLink>(*nccl, static_cast<CudaDevice&>(device),
                                              std::move(host), size, rank);
          },
          fmt::format("NCCL {}.{}.{}", version / 10000, version / 100 % 100, version % 100)};
}

}  // namespace megalith
