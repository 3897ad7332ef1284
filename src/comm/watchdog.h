// A thread on each rank that ends the job, within the pulse's timeout, when it can go no further:
// - NCCL reports a fault;
// - a rank is silent, because it is dead, frozen or cut off;
// - a rank's main thread sleeps for good, say in a file system, while its other threads live;
// - all ranks wait, for each other or for their GPUs, and none works.
//
// The ranks form a binary tree, and each sends heartbeats to its three neighbours at most. A
// heartbeat tells how long the sender's subtree has been idle, so the root knows it for the job.
// Whoever finds a fault sends it to one speaker, so that the job has one message.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "comm/failure.h"
#include "comm/fuse.h"
#include "comm/mailbox.h"
#include "comm/pulse.h"
#include "comm/vital_signs.h"

namespace megalith {

class Watchdog {
 public:
  /// The main thread makes it, with the host of every rank. It refers to the pulse.
  Watchdog(Heartbeat& pulse, std::unique_ptr<ControlChannel> mailbox, int rank,
           std::vector<std::string> hosts);
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;

  /// All ranks end theirs together. It waits for the neighbours, so that no letter is left.
  ~Watchdog();

  /// For a failure that the main thread has met alone.
  [[noreturn]] void end_all(const Failure& failure);

 private:
  /// Of a subtree: the seconds for which its ranks have done no work.
  struct Idleness {
    double least = 0;
    double most = 0;
    int first_to_stop = 0;
  };

  struct Neighbour {
    int rank = 0;
    double heard_at = 0;
    Idleness idleness;
    bool has_left = false;
  };

  void watch(const std::stop_token& stop);
  void stop_watching();
  void beat();
  void read_letters();
  Idleness idleness() const;
  const Neighbour* silent_for(double seconds) const;
  void judge();
  [[noreturn]] void accuse(int rank, const std::string& fault, bool is_timeout = true);
  [[noreturn]] void report(const Failure& failure, int speaker);
  [[noreturn]] void announce(const Failure& failure);

  Heartbeat& pulse_;
  std::unique_ptr<ControlChannel> mailbox_;
  int rank_;
  std::vector<std::string> hosts_;
  std::vector<Neighbour> neighbours_;
  VitalSigns signs_;
  AwakeClock clock_;
  double worked_at_ = 0;
  double ran_at_ = 0;
  double listened_at_ = 0;
  std::jthread thread_;
};

}  // namespace megalith
