#include "comm/mpi/mpi_link.h"

#include <algorithm>
#include <cstring>
#include <span>
#include <utility>

#include "base/integers.h"
#include "kernels/sum.h"

namespace megalith {
namespace {

using Bytes = std::span<std::byte>;

// Everything travels in pieces. They fit MPI's 32-bit counts, and are summed while still in cache.
constexpr int64_t kPieceBytes = 512 * kKiB;

// A small all-reduce is summed by a few ranks only, which saves messages.
constexpr int64_t kLeastPartBytes = 4 * kKiB;

// The lanes are the first of the tags that MPI promises, and collectives take turns with the rest.
constexpr int kCollectiveTags = 32767 - kMessageLanes;

Bytes bytes_of(const Tensor& x) { return {x.data<std::byte>(), static_cast<size_t>(x.bytes())}; }

/// What there is of `length` bytes from `first` on.
Bytes clip(Bytes bytes, int64_t first, int64_t length) {
  first = std::min(first, std::ssize(bytes));
  return bytes.subspan(first, std::min(length, std::ssize(bytes) - first));
}

/// Requests that are tested in the order in which they were made.
class Requests {
 public:
  MPI_Request* add() { return &requests_.emplace_back(MPI_REQUEST_NULL); }
  bool are_complete() const { return requests_.empty(); }

  /// Returns whether any has completed since the last call.
  bool advance() {
    const size_t before = completed_;
    while (completed_ < requests_.size() && test(requests_[completed_])) ++completed_;
    const bool got_further = completed_ > before;
    if (completed_ == requests_.size()) {
      requests_.clear();
      completed_ = 0;
    }
    return got_further;
  }

 private:
  std::vector<MPI_Request> requests_;
  size_t completed_ = 0;
};

class MpiTransfer final : public Transfer, MpiProgress::Task {
 public:
  MpiTransfer(MpiProgress& progress, const Peers& peers, const Message& message, int tag)
      : progress_(progress),
        peers_(peers),
        tag_(tag),
        type_(message.from.type()),
        from_(bytes_of(message.from)),
        to_(bytes_of(message.to)) {
    const auto turn = progress_.take_turn();
    begin(message);
    progress_.add(*this);
  }
  MpiTransfer(const MpiTransfer&) = delete;
  MpiTransfer& operator=(const MpiTransfer&) = delete;
  ~MpiTransfer() override { progress_.abandon(*this); }

  void wait() override { progress_.finish(*this); }

 private:
  void begin(const Message& message) {
    switch (message.kind) {
      case Collective::kSend:
        return send(from_, message.peer);
      case Collective::kReceive:
        return receive(to_, message.peer);
      case Collective::kAllGather:
        part_bytes_ = std::ssize(from_);
        return gather(from_);
      case Collective::kAllToAll:
        return swap_parcels(message);
      case Collective::kReduceScatter:
        part_bytes_ = std::ssize(to_);
        return reduce(to_);
      case Collective::kAllReduce:
        part_bytes_ = round_up(divide_up(std::ssize(to_), peers_.size()), kLeastPartBytes);
        must_gather_ = true;
        return reduce(part(to_, peers_.own));
    }
  }

  Advance advance() override {
    bool got_further = receives_.advance();
    while (receives_.are_complete() && !sum_left_.empty()) {
      add_piece();
      receive_piece();
      receives_.advance();
    }
    got_further |= sends_.advance();
    if (!receives_.are_complete() || !sends_.are_complete()) {
      return got_further ? Advance::kSome : Advance::kNone;
    }
    if (!std::exchange(must_gather_, false)) return Advance::kFinished;
    gather(part(to_, peers_.own));
    return Advance::kSome;
  }

  void gather(Bytes own) {
    for_others([&](int peer) { receive(part(to_, peer), peer); });
    for_others([&](int peer) { send(own, peer); });
    keep(own);
  }

  void swap_parcels(const Message& message) {
    const auto bytes = [&](Bytes whole, const Parcel& parcel) {
      return whole.subspan(parcel.elements.first * size_of(type_),
                           parcel.elements.count * size_of(type_));
    };
    for (const Parcel& parcel : message.received) {
      if (parcel.peer != peers_.own) receive(bytes(to_, parcel), parcel.peer);
    }
    for_others([&](int peer) {
      for (const Parcel& parcel : message.sent) {
        if (parcel.peer == peer) send(bytes(from_, parcel), peer);
      }
    });
    auto place = message.received.begin();
    for (const Parcel& parcel : message.sent) {
      if (parcel.peer != peers_.own) continue;
      while (place->peer != peers_.own) ++place;
      std::ranges::copy(bytes(from_, parcel), bytes(to_, *place++).begin());
    }
  }

  void keep(Bytes own) {
    std::byte* place = part(to_, peers_.own).data();
    if (place != own.data() && !own.empty()) std::memcpy(place, own.data(), own.size());
  }

  /// Starts to make `sum` the sum of every rank's part for this one.
  void reduce(Bytes sum) {
    sum_left_ = sum;
    own_term_ = part(from_, peers_.own).data();
    slot_bytes_ = round_up(std::ssize(next_piece()), Arena::kAlignment);
    if (!sum.empty()) slots_ = progress_.scratch().allocate(slot_bytes_ * peers_.size());
    terms_.resize(peers_.size());
    for_others([&](int peer) { terms_[peer] = slot(peer); });
    receive_piece();
    for_others([&](int peer) { send(part(from_, peer), peer); });
  }

  void receive_piece() {
    for_others([&](int peer) { receive({slot(peer), next_piece().size()}, peer); });
  }

  void add_piece() {
    const Bytes piece = next_piece();
    terms_[peers_.own] = own_term_;
    add_in_order(terms_, piece.data(), type_, std::ssize(piece) / size_of(type_));
    own_term_ += piece.size();
    sum_left_ = sum_left_.subspan(piece.size());
    if (sum_left_.empty()) slots_.reset();
  }

  void send(Bytes bytes, int peer) { post(MPI_Isend, bytes, peer, sends_); }
  void receive(Bytes bytes, int peer) { post(MPI_Irecv, bytes, peer, receives_); }

  template <class Post>
  void post(Post call, Bytes bytes, int peer, Requests& requests) {
    for (int64_t first = 0; first < std::ssize(bytes); first += kPieceBytes) {
      const Bytes piece = clip(bytes, first, kPieceBytes);
      check_mpi(call(piece.data(), static_cast<int>(piece.size()), MPI_BYTE, peers_.ranks.at(peer),
                     tag_, peers_.communicator, requests.add()),
                "start a transfer");
    }
  }

  /// Each rank starts with its neighbour, so that they do not all turn to the same one.
  template <class Visit>
  void for_others(const Visit& visit) const {
    for (int step = 1; step < peers_.size(); ++step) visit((peers_.own + step) % peers_.size());
  }

  Bytes part(Bytes whole, int rank) const { return clip(whole, rank * part_bytes_, part_bytes_); }
  Bytes next_piece() const { return clip(sum_left_, 0, kPieceBytes); }
  std::byte* slot(int peer) const { return slots_.get() + peer * slot_bytes_; }

  MpiProgress& progress_;
  const Peers& peers_;
  int tag_;
  DType type_;
  Bytes from_;
  Bytes to_;
  int64_t part_bytes_ = 0;
  Requests sends_;
  Requests receives_;

  // Of a reduction, whose terms arrive one piece at a time, in a slot for each rank.
  Bytes sum_left_;
  std::byte* own_term_ = nullptr;
  std::shared_ptr<std::byte> slots_;
  int64_t slot_bytes_ = 0;
  std::vector<std::byte*> terms_;
  bool must_gather_ = false;
};

}  // namespace

MpiLink::MpiLink(MpiProgress& progress, Peers peers)
    : progress_(progress), peers_(std::move(peers)) {}

MpiLink::~MpiLink() {
  const auto turn = progress_.take_turn();
  if (!progress_.is_stranded()) MPI_Comm_free(&peers_.communicator);
}

std::unique_ptr<Transfer> MpiLink::start(const Message& message) {
  const int tag = is_for_one_peer(message)
                      ? message.lane
                      : kMessageLanes + static_cast<int>(collectives_++ % kCollectiveTags);
  return std::make_unique<MpiTransfer>(progress_, peers_, message, tag);
}

}  // namespace megalith
