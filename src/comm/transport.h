// Chooses how tensors travel between the ranks.
#pragma once

#include <string>
#include <string_view>

#include "comm/world.h"

namespace megalith {

/// "NCCL 2.28.3", or why there is none.
std::string nccl_state();

/// Every rank calls it. GPUs get NCCL unless `backend` is "mpi", and a back end that cannot be had
/// falls back with a note.
void choose_transport(World& world, const Device& device, std::string_view backend);

}  // namespace megalith
