// Checks and times a pipeline group's collectives, which all its ranks do together, and a device.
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

/// Runs it on known values with `part` elements for each rank, in place too where that is allowed,
/// with all variants under way at once. Returns whether this rank got exactly the right values.
bool gives_right_values(Group& group, Device& device, Collective kind, DType type, int64_t part);

/// The bytes per second that this rank sends, counted as in a ring, for a tensor of about `bytes`.
double measure_bandwidth(Group& group, Device& device, Collective kind, DType type, int64_t bytes);

/// Of a product of square matrices, on this rank alone.
double measure_flops(Device& device, DType type, int64_t side);

/// The places of the speeds that are below a `fraction` of the median.
std::vector<int> find_slow(std::span<const double> speeds, double fraction);

}  // namespace megalith
