// The interface that a back end (MPI, NCCL, oneCCL) implements for one process group.
#pragma once

#include <array>
#include <memory>
#include <string_view>
#include <vector>

#include "base/share.h"
#include "device/tensor.h"

namespace megalith {

/// What a group is for, which decides how much of a GPU its collectives may use.
enum class GroupUse {
  kExposed,     ///< The device soon waits for them: tensor parallelism.
  kAllToAll,    ///< Every rank sends to every other: Ulysses, context and expert parallelism.
  kOverlapped,  ///< They overlap with computation: weights and gradients.
  kPipeline,    ///< They overlap too, and the group has point-to-point routes between its stages.
  kScalars,     ///< They carry only a few numbers.
};

/// A rank's position in one group of the mesh.
struct GroupPlace {
  int size = 1;
  int rank = 0;
  int first_rank = 0;  ///< Its first member's rank in the job, which identifies the group.
  GroupUse use = GroupUse::kExposed;
  int stride = 1;         ///< Between its members' ranks in the job.
  std::string_view name;  ///< As `plan` reports it.
};

enum class Collective { kAllReduce, kAllGather, kReduceScatter, kAllToAll, kSend, kReceive };

inline constexpr size_t kCollectiveKinds = 6;

/// The name in DeepSpeed's logs.
inline const char* collective_name(Collective kind) {
  constexpr std::array kNames = {"all_reduce", "all_gather", "reduce_scatter",
                                 "all_to_all", "send",       "recv"};
  return kNames.at(static_cast<size_t>(kind));
}

/// Elements that an all-to-all exchanges with one rank. Slices between two ranks keep their order.
struct PeerSlice {
  int peer = 0;
  Extent elements;
};

/// Group documents each kind. Reductions are sums, and give every rank the same bits.
struct Message {
  Collective kind = Collective::kAllReduce;
  Tensor from;  ///< Empty when receiving.
  Tensor to;    ///< Empty when sending.
  int peer = 0;
  int lane = 0;
  std::vector<PeerSlice> sent;      ///< For an all-to-all: slices of `from`.
  std::vector<PeerSlice> received;  ///< For an all-to-all: slices of `to`.
  int64_t bytes_sent = 0;           ///< By this rank, as Traffic counts them.
};

inline bool is_point_to_point(const Message& message) {
  return message.kind == Collective::kSend || message.kind == Collective::kReceive;
}

/// Messages between two ranks arrive in order within a lane, and lanes never wait for each other.
inline constexpr int kForwardLane = 0;
inline constexpr int kBackwardLane = 1;
inline constexpr int kTiedWeightsLane = 2;
inline constexpr int kMessageLanes = 3;

struct Route {
  int lane;
  int from;
  int to;

  bool touches(int rank) const { return from == rank || to == rank; }
  bool operator==(const Route&) const = default;
};

/// The only routes that a point-to-point message may take: forward to the next rank of a ring,
/// backward to the previous one, and for tied weights between the first and the last.
inline std::vector<Route> pipeline_routes(int size) {
  if (size == 1) return {};
  std::vector<Route> routes = {{kTiedWeightsLane, 0, size - 1}, {kTiedWeightsLane, size - 1, 0}};
  // Even pairs come before odd ones, so that consecutive routes can be opened in parallel.
  for (const int first : {0, 1}) {
    for (int rank = first; rank < size; rank += 2) {
      const int next = (rank + 1) % size;
      routes.insert(routes.end(), {{kForwardLane, rank, next}, {kBackwardLane, next, rank}});
    }
  }
  return routes;
}

/// A message in flight.
class Transfer {
 public:
  virtual ~Transfer() = default;

  /// Work that is queued on the device after this call sees the result, and may reuse the memory.
  virtual void wait() = 0;
};

class Link {
 public:
  virtual ~Link() = default;

  /// All ranks call it before the first send or receive.
  virtual void open_routes() {}

  /// Starts after the work that is queued on the device so far, and overlaps with later work. It
  /// never waits for another rank, and several transfers may be in flight at once.
  virtual std::unique_ptr<Transfer> start(const Message& message) = 0;
};

}  // namespace megalith
