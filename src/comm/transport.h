// The back ends that move tensors between ranks, and the choice among them. This header needs no
// vendor header. A program links one MPI library or none.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "comm/wire.h"
#include "comm/world.h"

namespace megalith {

/// The library's name and version; empty in a build without MPI.
std::string mpi_library();

/// Initializes MPI, which the world's destructor finalizes. Both wait for all ranks, with no time
/// limit. A build without MPI returns a world of one process.
std::unique_ptr<World> start_mpi(const std::shared_ptr<Heartbeat>& heartbeat);

/// "NCCL 2.28.3" or "oneCCL 2021.17.2", or why that library of this vendor is unavailable.
std::string gpu_collectives_state(DeviceKind gpu);

/// Pageable memory for an Arena.
std::shared_ptr<std::byte> reserve_host_memory(int64_t bytes);

/// Stages a device's tensors through host memory, which comes from `reserve` and is shared by all
/// links. It serves GPUs without NCCL, and ranks that share a GPU, which NCCL does not allow.
/// Starting a transfer synchronizes with this rank's device.
LinkWrapper host_staging(Arena::Reserve reserve);

/// For benchmarks: delays the transfers of CPU ranks on one host, as if each had a port this slow.
LinkWrapper slowed(World& world, const WireSpeed& speed);

/// Every rank calls it. GPUs use NCCL or oneCCL unless `backend` is "mpi". If the requested back
/// end is unavailable, it falls back to another with a note.
void choose_transport(World& world, Device& device, std::string_view backend);

}  // namespace megalith
