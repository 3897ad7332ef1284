// Collectives between GPUs, ordered with the device's work by events and never by the host.
//
// The root communicator, of all ranks, is initialized from an id. The others are split from it.
//
// NCCL runs a communicator's operations in order, and a send ends only when it is received. So each
// route has a communicator of two ranks to itself. NCCL also connects two ranks at their first
// message, and blocks the host until both are there, so each route is used once as it is opened.
// The first collective of each kind may still block, but all ranks of the group reach it.
#include <algorithm>
#include <cstring>
#include <set>
#include <utility>

#include "base/error.h"
#include "comm/gpu_collectives.h"
#include "comm/heartbeat.h"
#include "comm/nccl/channel.h"
#include "comm/nccl/limits.h"
#include "device/cuda/cuda_device.h"

namespace megalith {
namespace {

/// Only one rank of a communicator may create its id.
ncclUniqueId broadcast_unique_id(Nccl& nccl, World& world) {
  ncclUniqueId id{};
  const std::string bytes = world.from_first([&] {
    nccl.check(nccl.get_id(&id), "create a unique id");
    return std::string(id.internal, sizeof id.internal);
  });
  bytes.copy(id.internal, sizeof id.internal);
  return id;
}

/// The communicator of all ranks. While it exists, the heartbeat reports NCCL's errors.
class Root {
 public:
  Root(Nccl& nccl, World& world)
      : heartbeat_(world.heartbeat()),
        communicator_(nccl, broadcast_unique_id(nccl, world), world.size(), world.rank(),
                      kRootCtas) {
    heartbeat_.set_transport_check([&nccl] { return nccl.fault(); });
  }

  Root(const Root&) = delete;
  Root& operator=(const Root&) = delete;
  ~Root() { heartbeat_.set_transport_check({}); }

  const Communicator& communicator() const { return communicator_; }

 private:
  Heartbeat& heartbeat_;
  Communicator communicator_;
};

/// Removes and returns routes that share no rank, which a single split can open.
std::vector<Route> take_disjoint(std::vector<Route>& routes) {
  std::vector<Route> taken;
  std::vector<Route> left;
  std::set<int> busy;
  for (const Route& route : routes) {
    const bool is_free = !busy.contains(route.from) && !busy.contains(route.to);
    if (is_free) busy.insert({route.from, route.to});
    (is_free ? taken : left).push_back(route);
  }
  routes = std::move(left);
  return taken;
}

class NcclLink final : public Link {
 public:
  NcclLink(std::shared_ptr<Root> root, CudaDevice& device, const GroupPlace& place)
      : root_(std::move(root)),
        device_(device),
        place_(place),
        collectives_(device.stream(), root_->communicator(), place.first_rank, place.rank,
                     max_nccl_ctas(place.use)) {}

  void open_routes() override {
    for (std::vector<Route> left = pipeline_routes(place_.size); !left.empty();) {
      const std::vector<Route> round = take_disjoint(left);
      const auto own = std::ranges::find_if(
          round, [&](const Route& route) { return route.touches(place_.rank); });
      if (own != round.end()) {
        open(*own);
      } else {
        const Communicator none(collectives_.communicator(), NCCL_SPLIT_NOCOLOR, 0, kRouteCtas);
      }
    }
  }

  std::unique_ptr<Transfer> start(const Message& message) override {
    if (!is_point_to_point(message)) return collectives_.start(message);
    const Route route = message.kind == Collective::kSend
                            ? Route{message.lane, place_.rank, message.peer}
                            : Route{message.lane, message.peer, place_.rank};
    const auto found = std::ranges::find(routes_, route, &OpenRoute::route);
    expect(found != routes_.end(), "a message takes an open route");
    return found->channel->start(message);
  }

 private:
  struct OpenRoute {
    Route route;
    std::unique_ptr<Channel> channel;
  };

  void open(const Route& route) {
    const bool sends = route.from == place_.rank;
    routes_.push_back(
        {route, std::make_unique<Channel>(device_.stream(), collectives_.communicator(), route.from,
                                          sends ? 0 : 1, kRouteCtas)});
    const Tensor x = device_.empty(DType::kF32, {1, 1});
    start(sends ? Message{Collective::kSend, x, {}, route.to, route.lane}
                : Message{Collective::kReceive, {}, x, route.from, route.lane})
        ->wait();
    check_cuda(cudaStreamSynchronize(device_.stream()), "reach a neighbouring stage");
  }

  std::shared_ptr<Root> root_;
  CudaDevice& device_;
  GroupPlace place_;
  Channel collectives_;
  std::vector<OpenRoute> routes_;
};

}  // namespace

GpuCollectives open_gpu_collectives(World& world) {
  const std::string name = fmt::format("libnccl.so.{}", NCCL_MAJOR);
  void* library = load_library(name);
  if (library == nullptr) library = load_library(MEGALITH_NCCL_FOLDER "/" + name);
  if (library == nullptr)
    return {.state = fmt::format("{} is not on LD_LIBRARY_PATH, or cannot be loaded", name)};
  const auto nccl = std::make_shared<Nccl>(library);
  int version = 0;
  nccl->check(nccl->get_version(&version), "report its version");
  return {[nccl, &world, shared = std::make_shared<std::weak_ptr<Root>>()](
              Device& device, std::unique_ptr<Link> /*host*/, const GroupPlace& place) {
            std::shared_ptr<Root> root = shared->lock();
            if (!root) *shared = root = std::make_shared<Root>(*nccl, world);
            return std::make_unique<NcclLink>(root, as_cuda(device), place);
          },
          fmt::format("NCCL {}.{}.{}", version / 10000, version / 100 % 100, version % 100)};
}

}  // namespace megalith
