// The watchdog's letters over MPI. It takes turns with the main thread, whose calls never block.
#pragma once

#include <memory>

#include "comm/mailbox.h"
#include "comm/mpi/progress.h"

namespace megalith {

/// Nothing else may send or receive on the communicator, though collectives may use it.
std::unique_ptr<ControlChannel> open_mailbox(MpiProgress& progress, MPI_Comm communicator);

}  // namespace megalith
