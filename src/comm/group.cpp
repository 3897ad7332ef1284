#include "comm/group.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "base/error.h"
#include "device/profile.h"
#include "kernels/copy.h"

namespace megalith {
namespace {

bool is_part_of(const Tensor& part, const Tensor& whole, int parts) {
  return part.type() == whole.type() && part.size() * parts == whole.size();
}

/// Profiles the time spent starting a transfer and waiting for it, but not the time it overlaps.
class ProfiledTransfer final : public Transfer {
 public:
  ProfiledTransfer(Device& device, Link& link, const Message& message, int ranks)
      : device_(device),
        name_(collective_name(message.kind)),
        form_(fmt::format("{} ranks", ranks)) {
    const auto bytes = static_cast<double>(std::max(message.from.bytes(), message.to.bytes()));
    const auto span = device.profile()->time(name_, form_, {.launches = 1, .bytes = bytes});
    transfer_ = link.start(message);
  }

  void wait() override {
    Profile* profile = device_.profile();
    const auto span = profile != nullptr ? profile->time(name_, form_, {}) : Profile::Span();
    if (transfer_) transfer_->wait();
  }

 private:
  Device& device_;
  std::string name_;
  std::string form_;
  std::unique_ptr<Transfer> transfer_;
};

std::unique_ptr<Transfer> start_transfer(Device& device, Link& link, const Message& message,
                                         int ranks) {
  if (device.profile() == nullptr) return link.start(message);
  return std::make_unique<ProfiledTransfer>(device, link, message, ranks);
}

}  // namespace

Pending::Pending(Message message, std::unique_ptr<Transfer> transfer)
    : message_(std::move(message)), transfer_(std::move(transfer)) {}

Pending& Pending::operator=(Pending&& other) noexcept(false) {
  wait();
  message_ = std::move(other.message_);
  transfer_ = std::move(other.transfer_);
  return *this;
}

Pending::~Pending() noexcept(false) {
  // After a failure the other ranks may never answer.
  if (std::uncaught_exceptions() == 0) wait();
}

Tensor Pending::wait() {
  if (const auto transfer = std::move(transfer_)) transfer->wait();
  return std::exchange(message_, {}).to;
}

Group::Group(Device& device, int size, int rank, std::unique_ptr<Link> link)
    : device_(device), size_(size), rank_(rank), link_(std::move(link)) {}

Pending Group::all_reduce(const Tensor& x) {
  return start({Collective::kAllReduce, x, x}, 2 * share_of_others(x));
}

Pending Group::all_gather(const Tensor& part, const Tensor& whole) {
  expect(is_part_of(part, whole, size_), "all_gather has equal parts");
  return start({Collective::kAllGather, part, whole}, share_of_others(whole));
}

Pending Group::reduce_scatter(const Tensor& whole, const Tensor& part) {
  expect(is_part_of(part, whole, size_), "reduce_scatter gives equal parts");
  return start({Collective::kReduceScatter, whole, part}, share_of_others(whole));
}

Pending Group::all_to_all(const Tensor& from, const Tensor& to) {
  expect(is_part_of(from, to, 1) && from.size() % size_ == 0, "all_to_all swaps equal parts");
  std::vector<PeerSlice> parts(size_);
  for (int peer = 0; peer < size_; ++peer) parts[peer] = {peer, Share{peer, size_}.of(from.size())};
  return all_to_all(from, parts, to, parts);
}

Pending Group::all_to_all(const Tensor& from, std::vector<PeerSlice> sent, const Tensor& to,
                          std::vector<PeerSlice> received) {
  expect(from.type() == to.type(), "all_to_all keeps the type");
  int64_t bytes = 0;
  for (const auto& [peer, elements] : sent) {
    if (peer != rank_) bytes += elements.count * size_of(from.type());
  }
  return start({.kind = Collective::kAllToAll,
                .from = from,
                .to = to,
                .sent = std::move(sent),
                .received = std::move(received)},
               bytes);
}

Pending Group::send(const Tensor& x, int peer, int lane) {
  expect(peer != rank_, "a rank sends to another");
  return start({.kind = Collective::kSend, .from = x, .peer = peer, .lane = lane}, x.bytes());
}

Pending Group::receive(const Tensor& x, int peer, int lane) {
  expect(peer != rank_, "a rank receives from another");
  return start({.kind = Collective::kReceive, .to = x, .peer = peer, .lane = lane}, 0);
}

Pending Group::start(Message message, int64_t bytes_sent) {
  device_.run_postponed();
  message.bytes_sent = bytes_sent;
  const Tensor& from = message.from;
  const Tensor& to = message.to;
  expect(from.is_contiguous() && to.is_contiguous(), "messages are contiguous");
  if (size_ == 1) {
    if (from.data() != to.data()) launch(device_, Copy{.from = from.view(to.shape()), .to = {to}});
    return {std::move(message), nullptr};
  }
  Traffic& traffic = traffic_.at(static_cast<size_t>(message.kind));
  ++traffic.calls;
  traffic.bytes += bytes_sent;
  std::unique_ptr<Transfer> transfer =
      link_ ? start_transfer(device_, *link_, message, size_) : nullptr;
  return {std::move(message), std::move(transfer)};
}

}  // namespace megalith
