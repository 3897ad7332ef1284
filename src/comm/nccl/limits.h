// The SMs and GPU memory that NCCL may use. `plan` counts them in any build, so this needs no
// vendor header.
#pragma once

#include <algorithm>

#include "base/integers.h"
#include "comm/link.h"

namespace megalith {

/// The limit on a communicator's thread blocks (CTAs). Each takes an SM from concurrent GEMMs,
/// and has its own buffers. NCCL_MAX_CTAS overrides this.
constexpr int max_nccl_ctas(GroupUse use) {
  if (use == GroupUse::kExposed) return 32;
  return use == GroupUse::kScalars ? 2 : 16;
}

inline constexpr int kRouteCtas = 8;

/// An estimate, not a measurement. With NCCL's default sizes a connection has 9.2 MiB of buffers,
/// and a CTA has one connection in a ring and often another in a tree.
constexpr int64_t communicator_bytes(int ctas) { return (32 + 16 * int64_t{ctas}) * kMiB; }

/// The root communicator exists only to be split, and carries no data.
inline constexpr int kRootCtas = 1;
inline constexpr int64_t kRootCommunicatorBytes = communicator_bytes(kRootCtas);

/// The GPU memory of a rank's communicators in one group.
inline int64_t nccl_bytes(const GroupPlace& place) {
  const int64_t own = communicator_bytes(max_nccl_ctas(place.use));
  if (place.use == GroupUse::kAllToAll) {
    // Each CTA has 12 MiB for each of up to seven peers in the node, and two CTAs for any other.
    const int64_t near = std::min(place.size - 1, 7);
    return own + (near * max_nccl_ctas(place.use) + 2 * (place.size - 1 - near)) * 12 * kMiB;
  }
  if (place.use != GroupUse::kPipeline) return own;
  const int64_t routes = std::ranges::count_if(
      pipeline_routes(place.size), [&](const Route& route) { return route.touches(place.rank); });
  return own + routes * communicator_bytes(kRouteCtas);
}

}  // namespace megalith
