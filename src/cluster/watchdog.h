// A thread on each rank that aborts the job, within the heartbeat's timeout, if it cannot continue:
// - NCCL reports an error;
// - a rank is silent, because it is dead, frozen or unreachable;
// - a rank's main thread is blocked, for example in a file system, while its other threads run;
// - all ranks wait for each other or for their GPUs (a deadlock).
//
// The ranks form a binary tree, and each sends heartbeats to at most three neighbours. A heartbeat
// carries the sender's host and the idle time of its subtree, so the root knows that of the whole
// job. A rank that finds a fault sends it to rank 0 (or 1, if rank 0 is at fault), so that it is
// printed only once.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "cluster/deadline.h"
#include "cluster/death_reporter.h"
#include "cluster/progress_monitor.h"
#include "comm/control_channel.h"
#include "comm/failure.h"
#include "comm/heartbeat.h"

namespace megalith {

class Watchdog {
 public:
  /// Construct it on the main thread.
  Watchdog(const Heartbeat& heartbeat, DeathReporter& reporter,
           std::unique_ptr<ControlChannel> channel, int rank, int ranks);
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;

  /// All ranks destroy theirs together. It waits for the neighbours, so no message stays in flight.
  ~Watchdog();

  /// For the main thread, when it has failed and the other ranks have not.
  [[noreturn]] void abort_job(const Failure& failure);

 private:
  struct RankOnHost {
    int rank = 0;
    std::string host = "?";  ///< Until its first heartbeat.
  };

  /// The seconds since the ranks of a subtree last made progress.
  struct IdleTime {
    double shortest = 0;
    double longest = 0;
    RankOnHost first_to_stop;
  };

  struct Neighbour : RankOnHost {
    double heard_at = 0;
    IdleTime idle_time;
    bool has_left = false;
  };

  void watch(const std::stop_token& stop);
  void stop_watching();
  void send_heartbeat();
  void receive_messages();
  IdleTime idle_time() const;
  const Neighbour* silent_for(double seconds) const;
  void check_for_faults();
  [[noreturn]] void report_fault(const RankOnHost& at_fault, const std::string& fault,
                                 bool is_timeout = true);
  [[noreturn]] void report(const Failure& failure, int printing_rank);
  [[noreturn]] void print_and_abort(const Failure& failure);

  const Heartbeat& heartbeat_;
  DeathReporter& reporter_;
  std::unique_ptr<ControlChannel> channel_;
  RankOnHost own_;
  std::vector<Neighbour> neighbours_;
  ProgressMonitor monitor_;
  AwakeClock clock_;
  double worked_at_ = 0;
  double ran_at_ = 0;
  double listened_at_ = 0;
  std::jthread thread_;
};

}  // namespace megalith
