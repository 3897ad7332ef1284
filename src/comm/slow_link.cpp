// slowed(): a link that holds each transfer back until a wire would have delivered it.
//
// The data moves over the real link, together with the time at which each rank posted the transfer.
// The wire starts once the last rank has posted, so a late receive is as costly as a late send.
// Only a sender does not learn when its receiver posted, since it waits for no data. All of a
// rank's links share one wire in each direction, and its ranks must share a clock.
#include <algorithm>
#include <chrono>
#include <map>
#include <span>
#include <thread>
#include <utility>

#include "comm/transport.h"

namespace megalith {
namespace {

constexpr double kPollSeconds = 5e-4;

double steady_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

struct SlowPort {
  World& world;
  WireSpeed speed;
  Wire outgoing;
  Wire incoming;
};

/// Tells the other ranks of a message when this one posted it.
class PostingTimes {
 public:
  PostingTimes(Link& link, const Message& message, const GroupPlace& place)
      : times_(reserve_host_memory(place.size * size_of(DType::kF64)), DType::kF64,
               {place.size, 1}) {
    std::fill_n(times_.data<double>(), place.size, steady_seconds());
    const Tensor own = times_.row_range(place.rank, 1);
    Message times{.kind = message.kind, .peer = message.peer, .lane = message.lane};
    if (message.kind == Collective::kSend) {
      times.from = own;
    } else if (message.kind == Collective::kReceive) {
      times.to = times_.row_range(message.peer, 1);
    } else {
      times = {Collective::kAllGather, own, times_};
    }
    transfer_ = link.start(times);
  }

  double latest() {
    if (transfer_) transfer_->wait();
    return std::ranges::max(std::span(times_.data<double>(), times_.size()));
  }

 private:
  Tensor times_;
  std::unique_ptr<Transfer> transfer_;
};

class SlowTransfer final : public Transfer {
 public:
  SlowTransfer(World& world, WireQueue& queue, size_t number, std::unique_ptr<Transfer> data)
      : world_(world), queue_(queue), number_(number), data_(std::move(data)) {}

  void wait() override {
    if (data_) data_->wait();
    const double end = queue_.end_of(number_);
    for (double left = 0; (left = end - steady_seconds()) > 0; world_.poll())
      std::this_thread::sleep_for(std::chrono::duration<double>(std::min(left, kPollSeconds)));
  }

 private:
  World& world_;
  WireQueue& queue_;
  size_t number_;
  std::unique_ptr<Transfer> data_;
};

class SlowLink final : public Link {
 public:
  SlowLink(std::shared_ptr<SlowPort> port, std::unique_ptr<Link> host, const GroupPlace& place)
      : port_(std::move(port)), host_(std::move(host)), place_(place) {}

  std::unique_ptr<Transfer> start(const Message& message) override {
    const bool is_pair = is_point_to_point(message);
    const bool receives = message.kind == Collective::kReceive;
    const std::pair key{receives, is_pair ? message.lane : kMessageLanes};
    WireQueue& queue =
        queues_.try_emplace(key, receives ? port_->incoming : port_->outgoing).first->second;
    const auto times = std::make_shared<PostingTimes>(*host_, message, place_);
    const double seconds = port_->speed.seconds(receives ? message.to.bytes() : message.bytes_sent,
                                                is_pair ? 2 : place_.size);
    const size_t number = queue.post([times] { return times->latest(); }, seconds);
    return std::make_unique<SlowTransfer>(port_->world, queue, number, host_->start(message));
  }

 private:
  std::shared_ptr<SlowPort> port_;
  std::unique_ptr<Link> host_;
  GroupPlace place_;
  std::map<std::pair<bool, int>, WireQueue> queues_;
};

}  // namespace

LinkWrapper slowed(World& world, const WireSpeed& speed) {
  return [port = std::make_shared<SlowPort>(SlowPort{world, speed})](
             Device& /*device*/, std::unique_ptr<Link> host, const GroupPlace& place) {
    return std::make_unique<SlowLink>(port, std::move(host), place);
  };
}

}  // namespace megalith
