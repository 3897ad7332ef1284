// What a transport must do for one group of ranks.
#pragma once

#include <memory>
#include <vector>

#include "base/share.h"
#include "device/tensor.h"

namespace megalith {

enum class Collective { kAllReduce, kAllGather, kReduceScatter, kAllToAll, kSend, kReceive };

/// As DeepSpeed's logs have it: "all_reduce", "recv".
const char* operation_of(Collective kind);

/// Elements that go to one rank, or come from it. Between two ranks, parcels arrive in order.
struct Parcel {
  int peer = 0;
  Extent elements;
};

/// Group documents each kind. Reductions are sums, and give every rank the same bits.
struct Message {
  Collective kind = Collective::kAllReduce;
  Tensor from;  ///< None when receiving.
  Tensor to;    ///< None when sending.
  int peer = 0;
  int lane = 0;
  std::vector<Parcel> sent;      ///< In an all-to-all, of `from`.
  std::vector<Parcel> received;  ///< And of `to`.
};

inline bool is_for_one_peer(const Message& message) {
  return message.kind == Collective::kSend || message.kind == Collective::kReceive;
}

/// Messages between two ranks arrive in order within a lane, and lanes never wait for each other.
inline constexpr int kMessageLanes = 3;

struct Route {
  int lane;
  int from;
  int to;

  bool touches(int rank) const { return from == rank || to == rank; }
  bool operator==(const Route&) const = default;
};

/// The ways that a message may take in a group, which are those of a pipeline: lane 0 to the next
/// rank of a ring, lane 1 to the one before, and lane 2 between the first and the last.
std::vector<Route> routes_among(int size);

/// A message under way.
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

  /// Starts after the work that is queued on the device so far, and runs beside later work. It
  /// never waits for another rank, and several transfers may be under way at once.
  virtual std::unique_ptr<Transfer> start(const Message& message) = 0;
};

}  // namespace megalith
