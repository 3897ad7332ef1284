// Carries a device's tensors through host memory: for GPUs without NCCL, and for ranks that share a
// card, which NCCL refuses. Starting a transfer waits for this rank's own device.
#pragma once

#include "comm/world.h"

namespace megalith {

/// `reserve` gives the host memory, which all links share and keep.
Carrier through_host(Arena::Reserve reserve);

}  // namespace megalith
