// Collectives on host memory, made of MPI's sends and receives.
//
// MPI's own reductions have no 16-bit floats, sum in an unspecified order, and allocate on every
// call. Here a small group exchanges its parts directly, and a large group uses a tree. Either way
// one rank makes each sum, in a fixed order, and the volume is the same as a ring's.
#pragma once

#include "comm/mpi/transfer_task.h"

namespace megalith {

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
