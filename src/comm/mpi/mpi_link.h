// Collectives on host memory, made of MPI's sends and receives.
//
// MPI's own reductions have no 16-bit floats, sum in an unspecified order, and allocate on every
// call. In a small group, each rank receives its part of every other rank's tensor and sums the
// parts in rank order. An all-reduce then all-gathers the sums. A large group uses a tree. Either
// way one rank makes each sum, in a fixed order, and the volume is the same as a ring's.
#pragma once

#include "comm/link.h"
#include "comm/mpi/progress.h"

namespace megalith {

struct Peers {
  MPI_Comm communicator = MPI_COMM_NULL;  ///< For this link alone.
  GroupPlace place;

  int size() const { return place.size; }
  int own() const { return place.rank; }
  int rank_of(int member) const { return place.color + member * place.stride; }
};

/// Starts an all-reduce, an all-gather or a reduce-scatter whose messages grow only with the
/// logarithm of the ranks. Partial sums are rounded to the tensor's type in each round.
std::unique_ptr<Transfer> start_tree_transfer(MpiProgress& progress, const Peers& peers,
                                              const Message& message, int tag);

class MpiLink final : public Link {
 public:
  /// Takes ownership of the communicator.
  MpiLink(MpiProgress& progress, const Peers& peers) : progress_(progress), peers_(peers) {}
  MpiLink(const MpiLink&) = delete;
  MpiLink& operator=(const MpiLink&) = delete;
  ~MpiLink() override;

  std::unique_ptr<Transfer> start(const Message& message) override;

 private:
  MpiProgress& progress_;
  Peers peers_;
  int64_t collectives_ = 0;
};

}  // namespace megalith
