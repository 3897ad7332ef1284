// The way into MPI from code that knows no vendor header. A program links one MPI, or none.
#pragma once

#include <memory>
#include <string>

#include "comm/world.h"

namespace megalith {

/// The name and version of the library; empty in a build without MPI.
std::string mpi_library();

/// Starts MPI, and a watchdog over `pulse`, which end with the world. A build without MPI gives a
/// world of one process.
std::unique_ptr<World> start_mpi(const std::shared_ptr<Heartbeat>& pulse);

}  // namespace megalith
