// Transfers in which each rank exchanges messages directly with every other. In a reduction, a
// rank receives its part of every other rank's tensor, and sums the parts in rank order. An
// all-reduce then all-gathers those sums.
#include <algorithm>
#include <cstring>
#include <utility>

#include "comm/mpi/transfer_task.h"
#include "kernels/sum.h"

namespace megalith {
namespace {

class DirectTransfer final : public TransferTask {
 public:
  DirectTransfer(Arena& scratch, const Peers& peers, const Message& message, int tag)
      : TransferTask(scratch, peers, message, tag) {
    begin(message);
  }

 private:
  void begin(const Message& message) {
    switch (message.kind) {
      case Collective::kSend:
        return send(from_, message.peer);
      case Collective::kReceive:
        return receive(to_, message.peer);
      case Collective::kAllGather:
        return gather(from_);
      case Collective::kAllToAll:
        return all_to_all(message);
      case Collective::kReduceScatter:
        return reduce(to_);
      case Collective::kAllReduce:
        must_gather_ = true;
        return reduce(part(to_, peers_.own()));
    }
  }

  Advance advance() override {
    bool progressed = receives_.advance();
    while (receives_.are_complete() && !sum_left_.empty()) {
      add_chunk();
      receive_chunk();
      receives_.advance();
    }
    progressed |= sends_.advance();
    if (has_messages_in_flight()) return progressed ? Advance::kSome : Advance::kNone;
    if (!std::exchange(must_gather_, false)) return Advance::kFinished;
    gather(part(to_, peers_.own()));
    return Advance::kSome;
  }

  void gather(Bytes own) {
    for_others([&](int peer) { receive(part(to_, peer), peer); });
    for_others([&](int peer) { send(own, peer); });
    std::byte* place = part(to_, peers_.own()).data();
    if (place != own.data() && !own.empty()) std::memcpy(place, own.data(), own.size());
  }

  void all_to_all(const Message& message) {
    const auto bytes = [&](Bytes whole, const PeerSlice& slice) {
      return whole.subspan(slice.elements.first * size_of(type_),
                           slice.elements.count * size_of(type_));
    };
    for (const PeerSlice& slice : message.received) {
      if (slice.peer != peers_.own()) receive(bytes(to_, slice), slice.peer);
    }
    for_others([&](int peer) {
      for (const PeerSlice& slice : message.sent) {
        if (slice.peer == peer) send(bytes(from_, slice), peer);
      }
    });
    auto place = message.received.begin();
    for (const PeerSlice& slice : message.sent) {
      if (slice.peer != peers_.own()) continue;
      while (place->peer != peers_.own()) ++place;
      std::ranges::copy(bytes(from_, slice), bytes(to_, *place++).begin());
    }
  }

  /// Starts to make `sum` the sum of every rank's part for this one.
  void reduce(Bytes sum) {
    sum_left_ = sum;
    own_term_ = part(from_, peers_.own()).data();
    slot_bytes_ = round_up(std::ssize(next_chunk()), Arena::kAlignment);
    if (!sum.empty()) slots_ = scratch_.allocate(slot_bytes_ * peers_.size());
    terms_.resize(peers_.size());
    for_others([&](int peer) { terms_[peer] = slot(peer); });
    receive_chunk();
    for_others([&](int peer) { send(part(from_, peer), peer); });
  }

  void receive_chunk() {
    for_others([&](int peer) { receive({slot(peer), next_chunk().size()}, peer); });
  }

  void add_chunk() {
    const Bytes chunk = next_chunk();
    terms_[peers_.own()] = own_term_;
    add_in_order(terms_, chunk.data(), type_, std::ssize(chunk) / size_of(type_));
    own_term_ += chunk.size();
    sum_left_ = sum_left_.subspan(chunk.size());
    if (sum_left_.empty()) slots_.reset();
  }

  void send(Bytes bytes, int peer) { sends_.post(MPI_Isend, bytes, peer); }
  void receive(Bytes bytes, int peer) { receives_.post(MPI_Irecv, bytes, peer); }

  /// Each rank starts with its neighbour, so that they do not all contact the same peer first.
  template <class Visit>
  void for_others(const Visit& visit) const {
    for (int step = 1; step < peers_.size(); ++step) visit((peers_.own() + step) % peers_.size());
  }

  Bytes part(Bytes whole, int rank) const { return clip(whole, rank * part_bytes_, part_bytes_); }
  Bytes next_chunk() const { return clip(sum_left_, 0, kChunkBytes); }
  std::byte* slot(int peer) const { return slots_.get() + peer * slot_bytes_; }

  // A reduction's terms arrive one chunk at a time, in a slot for each rank.
  Bytes sum_left_;
  std::byte* own_term_ = nullptr;
  std::shared_ptr<std::byte> slots_;
  int64_t slot_bytes_ = 0;
  std::vector<std::byte*> terms_;
  bool must_gather_ = false;
};

}  // namespace

std::unique_ptr<TransferTask> start_direct_transfer(Arena& scratch, const Peers& peers,
                                                    const Message& message, int tag) {
  return std::make_unique<DirectTransfer>(scratch, peers, message, tag);
}

}  // namespace megalith
