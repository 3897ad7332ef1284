// Collectives among some of the ranks. All of them call the same ones in the same order, on
// contiguous tensors of one type: a compute type, or fp64.
#pragma once

#include <array>
#include <memory>

#include "base/share.h"
#include "comm/link.h"
#include "device/device.h"

namespace megalith {

/// Keeps a message's tensors until it has been waited for, which the destructor does at the latest.
class [[nodiscard]] Pending {
 public:
  Pending() = default;
  Pending(Message message, std::unique_ptr<Transfer> transfer);
  Pending(Pending&&) noexcept = default;
  Pending& operator=(Pending&& other) noexcept(false);
  ~Pending() noexcept(false);

  /// Returns the message's result, the first time.
  Tensor wait();

 private:
  Message message_;
  std::unique_ptr<Transfer> transfer_;
};

struct Traffic {
  int64_t calls = 0;
  /// That this rank sends, as in a ring: 2 (n - 1) / n of an all-reduce's tensor.
  int64_t bytes = 0;
};

class Group {
 public:
  /// Without a link it only counts, which is all that a dry run needs.
  Group(Device& device, int size, int rank, std::unique_ptr<Link> link);

  int size() const { return size_; }
  int rank() const { return rank_; }
  Share share() const { return {rank_, size_}; }

  /// In place.
  Pending all_reduce(const Tensor& x);

  /// `whole` is every rank's `part` in turn. A `part` may be its own place in `whole`.
  Pending all_gather(const Tensor& part, const Tensor& whole);
  Pending reduce_scatter(const Tensor& whole, const Tensor& part);

  /// The i-th equal part of `from` goes to rank i, and the i-th of `to` comes from it.
  Pending all_to_all(const Tensor& from, const Tensor& to);

  /// The same in parcels of any size, on which sender and receiver agree.
  Pending all_to_all(const Tensor& from, std::vector<Parcel> sent, const Tensor& to,
                     std::vector<Parcel> received);

  Pending send(const Tensor& x, int peer, int lane);
  Pending receive(const Tensor& x, int peer, int lane);

  /// Since the start. Receiving counts nothing.
  const Traffic& traffic(Collective kind) const { return traffic_.at(static_cast<size_t>(kind)); }

 private:
  Pending start(Message message, int64_t bytes_sent);
  int64_t share_of_others(const Tensor& whole) const { return whole.bytes() * (size_ - 1) / size_; }

  Device& device_;
  int size_;
  int rank_;
  std::unique_ptr<Link> link_;
  std::array<Traffic, 6> traffic_{};
};

}  // namespace megalith
