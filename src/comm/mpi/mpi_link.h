// Collectives on host memory, made of MPI's sends and receives.
//
// MPI's own reductions know no 16-bit floats, add in an order of their choosing and allocate for
// every call. Here each rank receives its part of every other rank's tensor, and adds them in the
// order of the ranks; an all-reduce then passes the sums round. The volume is that of a ring.
#pragma once

#include <vector>

#include "comm/link.h"
#include "comm/mpi/progress.h"

namespace megalith {

struct Peers {
  MPI_Comm communicator = MPI_COMM_NULL;  ///< For this link alone.
  std::vector<int> ranks;                 ///< In the communicator, of each member of the group.
  int own = 0;                            ///< This rank's place in the group.

  int size() const { return static_cast<int>(ranks.size()); }
};

class MpiLink final : public Link {
 public:
  /// Takes over the communicator.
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
