// Reduce-scatter by recursive halving and all-gather by recursive doubling, for any number of
// ranks. Each takes log2(ranks) rounds, and moves as many bytes as a ring.
//
// A rank numbers the parts from its own, wrapping around. In a round of halving it has partial sums
// of its parts [0, held). It sends the upper half to the rank that those begin at, and adds what it
// receives to the lower half. Doubling runs the same rounds backwards.
#include <array>
#include <cstring>
#include <utility>

#include "comm/mpi/transfer_task.h"
#include "kernels/sum.h"

namespace megalith {
namespace {

class TreeTransfer final : public TransferTask {
 public:
  TreeTransfer(Arena& scratch, const Peers& peers, const Message& message, int tag)
      : TransferTask(scratch, peers, message, tag),
        whole_bytes_(std::max(std::ssize(from_), std::ssize(to_))),
        gathers_(message.kind != Collective::kReduceScatter),
        is_halving_(message.kind != Collective::kAllGather) {
    if (is_halving_) {
      start_halving(peers.size());
    } else {
      store_own_part(from_.data());
    }
  }

 private:
  /// Consecutive bytes of some parts.
  struct Run {
    int64_t in_tensor = 0;
    int64_t in_sums = 0;
    size_t size = 0;
  };

  Advance advance() override {
    for (bool progressed = false;; progressed = true) {
      progressed |= receives_.advance();
      progressed |= sends_.advance();
      if (has_messages_in_flight()) return progressed ? Advance::kSome : Advance::kNone;
      if (is_halving_) {
        end_halving();
      } else if (gathers_ && held_ < peers_.size()) {
        start_doubling();
      } else {
        return Advance::kFinished;
      }
    }
  }

  static int half_of(int parts) { return (parts + 1) / 2; }

  void start_halving(int held) {
    held_ = held;
    const int kept = half_of(held);
    next_sums_ = scratch_.allocate(std::max<int64_t>(distance_to(kept), 1));
    for (const Run& run : runs_of(0, held - kept))
      receives_.post(MPI_Irecv, {next_sums_.get() + run.in_sums, run.size}, peer_at(-kept));
    for (const Run& run : runs_of(kept, held))
      sends_.post(MPI_Isend, {partial_sums(run), run.size}, peer_at(kept));
  }

  void end_halving() {
    const int kept = half_of(held_);
    for (const Run& run : runs_of(0, held_ - kept)) {
      const std::array terms = {partial_sums(run), next_sums_.get() + run.in_sums};
      add_in_order(terms, terms[1], type_, static_cast<int64_t>(run.size) / size_of(type_));
    }
    for (const Run& run : runs_of(held_ - kept, kept))
      std::memcpy(next_sums_.get() + run.in_sums, partial_sums(run), run.size);
    sums_ = std::move(next_sums_);
    if (kept > 1) return start_halving(kept);
    store_own_part(sums_.get());
    sums_.reset();
    is_halving_ = false;
    held_ = 1;
  }

  void start_doubling() {
    const int had = std::exchange(held_, peers_.size());
    while (half_of(held_) > had) held_ = half_of(held_);
    for (const Run& run : runs_of(had, held_))
      receives_.post(MPI_Irecv, to_.subspan(run.in_tensor, run.size), peer_at(had));
    for (const Run& run : runs_of(0, held_ - had))
      sends_.post(MPI_Isend, to_.subspan(run.in_tensor, run.size), peer_at(-had));
  }

  /// Copies this rank's finished part to the output.
  void store_own_part(const std::byte* own) {
    for (const Run& run : runs_of(0, 1)) {
      std::byte* place = to_.data() + (gathers_ ? run.in_tensor : 0);
      if (place != own) std::memcpy(place, own, run.size);
    }
  }

  /// The parts [first, end), which are two runs if they wrap around.
  std::vector<Run> runs_of(int first, int end) const {
    std::vector<Run> runs;
    for (int64_t at = distance_to(first); at < distance_to(end);) {
      const int64_t in_tensor = (start_of(peers_.own()) + at) % whole_bytes_;
      const int64_t size = std::min(distance_to(end) - at, whole_bytes_ - in_tensor);
      runs.push_back({in_tensor, at, static_cast<size_t>(size)});
      at += size;
    }
    return runs;
  }

  /// The offset of a rank's part. Beyond the last rank, it counts on into a repeat of the tensor.
  int64_t start_of(int rank) const {
    return rank / peers_.size() * whole_bytes_ +
           std::min(rank % peers_.size() * part_bytes_, whole_bytes_);
  }

  /// The bytes from this rank's own part to the one that it numbers `part`.
  int64_t distance_to(int part) const {
    return start_of(peers_.own() + part) - start_of(peers_.own());
  }

  int peer_at(int part) const { return (peers_.own() + part + peers_.size()) % peers_.size(); }

  std::byte* partial_sums(const Run& run) const {
    return sums_ ? sums_.get() + run.in_sums : from_.data() + run.in_tensor;
  }

  int64_t whole_bytes_;
  bool gathers_;
  bool is_halving_;
  int held_ = 1;
  std::shared_ptr<std::byte> sums_;  // Null in the first round, which reads the input.
  std::shared_ptr<std::byte> next_sums_;
};

}  // namespace

std::unique_ptr<TransferTask> start_tree_transfer(Arena& scratch, const Peers& peers,
                                                  const Message& message, int tag) {
  return std::make_unique<TreeTransfer>(scratch, peers, message, tag);
}

}  // namespace megalith
