// The point-to-point messages of one transfer, and the two algorithms that post them. Every call
// needs the MPI lock.
#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "base/integers.h"
#include "comm/link.h"
#include "comm/mpi/progress.h"

namespace megalith {

struct Peers {
  MPI_Comm communicator = MPI_COMM_NULL;  ///< For this link alone.
  GroupPlace place;

  int size() const { return place.size; }
  int own() const { return place.rank; }
  int rank_of(int member) const { return place.first_rank + member * place.stride; }
};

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

/// What the algorithms share. Each posts its first messages as it is constructed.
class TransferTask : public MpiProgress::Task {
 protected:
  TransferTask(Arena& scratch, const Peers& peers, const Message& message, int tag)
      : scratch_(scratch),
        peers_(peers),
        type_(message.from.type()),
        from_(bytes_of(message.from)),
        to_(bytes_of(message.to)),
        part_bytes_(part_bytes_of(message, peers.size())),
        sends_(peers, tag),
        receives_(peers, tag) {}

  bool has_messages_in_flight() const {
    return !receives_.are_complete() || !sends_.are_complete();
  }

  Arena& scratch_;
  const Peers& peers_;
  DType type_;
  Bytes from_;
  Bytes to_;
  int64_t part_bytes_;
  Requests sends_;
  Requests receives_;
};

/// Starts a transfer of any kind, in which each rank talks directly to every other.
std::unique_ptr<TransferTask> start_direct_transfer(Arena& scratch, const Peers& peers,
                                                    const Message& message, int tag);

/// Starts an all-reduce, an all-gather or a reduce-scatter whose messages grow only with the
/// logarithm of the ranks. Partial sums are rounded to the tensor's type in each round.
std::unique_ptr<TransferTask> start_tree_transfer(Arena& scratch, const Peers& peers,
                                                  const Message& message, int tag);

}  // namespace megalith
