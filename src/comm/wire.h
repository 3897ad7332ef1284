// A model of a rank's network port, which tells when each transfer ends. It is used by `plan`, and
// by the slowed link of the benchmarks. Times are in seconds.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <vector>

namespace megalith {

struct WireSpeed {
  double bytes_per_second = 0;
  double latency = 0;  ///< Of each round of a collective.

  /// For how long a transfer among so many ranks occupies the wire.
  double seconds(int64_t bytes, int ranks) const;
};

/// One direction of a port. It carries one thing at a time.
class Wire {
 public:
  /// Occupies the first `seconds` of free time after `ready`, and returns when they end.
  double carry(double ready, double seconds);

 private:
  std::map<double, double> busy_;  // Disjoint intervals, from start to end.
};

/// Transfers that run in the order in which they are posted, as those of a communicator do. Among
/// the queues of a wire, the transfer that is awaited first has priority.
class WireQueue {
 public:
  explicit WireQueue(Wire& wire) : wire_(wire) {}

  /// `ready` tells when the last of its ranks posted it. Returns the transfer's number.
  size_t post(std::function<double()> ready, double seconds);

  double end_of(size_t transfer);

 private:
  struct Posted {
    std::function<double()> ready;
    double seconds;
  };

  Wire& wire_;
  std::vector<double> ends_;
  std::deque<Posted> later_;
};

}  // namespace megalith
