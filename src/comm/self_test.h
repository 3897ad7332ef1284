// The checks and benchmarks of `megalith doctor`. Those that take a group need a pipeline group,
// and all its ranks must call them together.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "comm/group.h"

namespace megalith {

/// kSend stands for receiving too.
inline constexpr Collective kCollectives[] = {Collective::kAllReduce, Collective::kAllGather,
                                              Collective::kReduceScatter, Collective::kAllToAll,
                                              Collective::kSend};

/// "all_reduce", ..., "send_receive".
std::string_view name_of(Collective kind);

/// Runs the collective on known values with `part` elements per rank. Its in-place and out-of-place
/// variants are in flight at once. Returns whether this rank got exactly the expected values.
bool check_collective(Group& group, Device& device, Collective kind, DType type, int64_t part);

/// The bytes per second that this rank sends, counted as in a ring, for a tensor of about `bytes`.
double measure_bandwidth(Group& group, Device& device, Collective kind, DType type, int64_t bytes);

/// The FLOP/s of a square GEMM on this rank.
double measure_flops(Device& device, DType type, int64_t side);

/// The indices of the speeds that are below a `fraction` of the median.
std::vector<int> find_slow(std::span<const double> speeds, double fraction);

}  // namespace megalith
