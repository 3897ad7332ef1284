// The point-to-point messages of one transfer. Every call needs the MPI lock.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "base/integers.h"
#include "comm/mpi/mpi_link.h"

namespace megalith {

using Bytes = std::span<std::byte>;

// Data is sent in chunks, which fit MPI's 32-bit counts, and are summed while still in cache.
inline constexpr int64_t kChunkBytes = 512 * kKiB;

inline Bytes bytes_of(const Tensor& x) {
  return {x.data<std::byte>(), static_cast<size_t>(x.bytes())};
}

/// Up to `length` bytes, starting at `first`.
inline Bytes clip(Bytes bytes, int64_t first, int64_t length) {
  first = std::min(first, std::ssize(bytes));
  return bytes.subspan(first, std::min(length, std::ssize(bytes) - first));
}

/// The size of each rank's part of a collective. A small all-reduce is summed by a few ranks only,
/// which saves messages, so its last parts are short or empty.
inline int64_t part_bytes_of(const Message& message, int ranks) {
  if (message.kind == Collective::kAllReduce)
    return round_up(divide_up(message.to.bytes(), ranks), 4 * kKiB);
  return std::min(message.from.bytes(), message.to.bytes());
}

/// Sends or receives, which are tested in the order in which they were made.
class Requests {
 public:
  Requests(const Peers& peers, int tag) : peers_(peers), tag_(tag) {}

  /// `call` is MPI_Isend or MPI_Irecv.
  template <class Post>
  void post(Post call, Bytes bytes, int peer) {
    for (int64_t first = 0; first < std::ssize(bytes); first += kChunkBytes) {
      const Bytes chunk = clip(bytes, first, kChunkBytes);
      check_mpi(call(chunk.data(), static_cast<int>(chunk.size()), MPI_BYTE, peers_.rank_of(peer),
                     tag_, peers_.communicator, &requests_.emplace_back(MPI_REQUEST_NULL)),
                "start a transfer");
    }
  }

  bool are_complete() const { return requests_.empty(); }

  /// Returns whether any has completed since the last call.
  bool advance() {
    const size_t before = completed_;
    while (completed_ < requests_.size() && test(requests_[completed_])) ++completed_;
    const bool progressed = completed_ > before;
    if (completed_ == requests_.size()) {
      requests_.clear();
      completed_ = 0;
    }
    return progressed;
  }

 private:
  const Peers& peers_;
  int tag_;
  std::vector<MPI_Request> requests_;
  size_t completed_ = 0;
};

}  // namespace megalith
