// A process group: collectives among a subset of the ranks. All members make the same calls in the
// same order, on contiguous tensors of one type, which is a compute type, fp64 or int64.
#pragma once

#include <array>
#include <memory>
#include <utility>

#include "base/share.h"
#include "comm/link.h"
#include "device/device.h"

namespace megalith {

/// The handle of an asynchronous collective. It keeps the tensors alive, and its destructor waits.
class [[nodiscard]] Pending {
 public:
  Pending() = default;
  Pending(Message message, std::unique_ptr<Transfer> transfer);
  Pending(Pending&&) noexcept = default;
  Pending& operator=(Pending&& other) noexcept(false);
  ~Pending() noexcept(false);

  /// The first call returns the output tensor.
  Tensor wait();

 private:
  Message message_;
  std::unique_ptr<Transfer> transfer_;
};

struct Traffic {
  int64_t calls = 0;
  /// Sent by this rank, counted as for a ring: 2 (n - 1) / n of an all-reduce's tensor.
  int64_t bytes = 0;
};

class Group {
 public:
  /// Without a link it moves no data, as in a dry run.
  Group(Device& device, int size, int rank, std::unique_ptr<Link> link);

  /// Replaces the link, so that a test can watch the messages.
  void use(std::unique_ptr<Link> link) { link_ = std::move(link); }

  int size() const { return size_; }
  int rank() const { return rank_; }
  Share share() const { return {rank_, size_}; }

  /// In place.
  Pending all_reduce(const Tensor& x);

  /// `whole` is every rank's `part`, in rank order. `part` may be this rank's slice of `whole`.
  Pending all_gather(const Tensor& part, const Tensor& whole);
  Pending reduce_scatter(const Tensor& whole, const Tensor& part);

  /// The i-th equal part of `from` goes to rank i, and the i-th of `to` comes from it.
  Pending all_to_all(const Tensor& from, const Tensor& to);

  /// The same with slices of any size. Sender and receiver must agree on the sizes. Elements of
  /// `to` that no slice covers are undefined afterwards.
  Pending all_to_all(const Tensor& from, std::vector<PeerSlice> sent, const Tensor& to,
                     std::vector<PeerSlice> received);

  Pending send(const Tensor& x, int peer, int lane);
  Pending receive(const Tensor& x, int peer, int lane);

  /// Totals since the group was created. Receives count no bytes.
  const Traffic& traffic(Collective kind) const { return traffic_.at(static_cast<size_t>(kind)); }

 private:
  Pending start(Message message, int64_t bytes_sent);
  int64_t share_of_others(const Tensor& whole) const { return whole.bytes() * (size_ - 1) / size_; }

  Device& device_;
  int size_;
  int rank_;
  std::unique_ptr<Link> link_;
  std::array<Traffic, kCollectiveKinds> traffic_{};
};

}  // namespace megalith
