// Collectives on host memory, made of MPI's sends and receives.
//
// MPI's own reductions have no 16-bit floats, sum in an unspecified order, and allocate on every
// call. Here each rank receives its part of every other rank's tensor and sums the parts in rank
// order. An all-reduce then all-gathers the sums. The volume is the same as a ring's.
#pragma once

#include <vector>

#include "comm/link.h"
#include "comm/mpi/progress.h"

namespace megalith {

struct Peers {
  MPI_Comm communicator = MPI_COMM_NULL;  ///< For this link alone.
  std::vector<int> ranks;                 ///< Each member's rank in the communicator.
  int own = 0;                            ///< This rank's index in the group.

  int size() const { return static_cast<int>(ranks.size()); }
};

class MpiLink final : public Link {
 public:
  /// Takes ownership of the communicator.
  MpiLink(MpiProgress& progress, Peers peers);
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
