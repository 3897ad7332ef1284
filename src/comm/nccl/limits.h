// What NCCL may take from a GPU. `plan` counts it in any build, so this needs no vendor header.
#pragma once

#include <algorithm>

#include "base/integers.h"
#include "comm/group_place.h"
#include "comm/link.h"

namespace megalith {

/// The most thread blocks (CTAs) of a communicator. Each takes a multiprocessor from the GEMMs
/// beside it, and has buffers of its own. NCCL_MAX_CTAS overrides this.
constexpr int most_nccl_ctas(GroupUse use) {
  if (use == GroupUse::kExposed) return 32;
  return use == GroupUse::kScalars ? 2 : 16;
}

inline constexpr int kRouteCtas = 8;

/// An allowance, not a measurement. With NCCL's default sizes a connection has 9.2 MiB of buffers,
/// and a CTA has one connection in a ring and often another in a tree.
constexpr int64_t communicator_bytes(int ctas) { return (32 + 16 * int64_t{ctas}) * kMiB; }

/// That of all ranks, from which the others are split, carries nothing.
inline constexpr int kRootCtas = 1;
inline constexpr int64_t kRootCommunicatorBytes = communicator_bytes(kRootCtas);

/// For a rank's communicators in one group.
inline int64_t nccl_bytes(const GroupPlace& place) {
  const int64_t own = communicator_bytes(most_nccl_ctas(place.use));
  if (place.use == GroupUse::kAllToAll) {
    // Each CTA has 12 MiB for each of up to seven peers in the node, and two CTAs for any other.
    const int64_t near = std::min(place.size - 1, 7);
    return own + (near * most_nccl_ctas(place.use) + 2 * (place.size - 1 - near)) * 12 * kMiB;
  }
  if (place.use != GroupUse::kPipeline) return own;
  const int64_t routes = std::ranges::count_if(
      routes_among(place.size), [&](const Route& route) { return route.touches(place.rank); });
  return own + routes * communicator_bytes(kRouteCtas);
}

}  // namespace megalith
