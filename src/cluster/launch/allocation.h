// The hosts that a job may use, and how many ranks each gets. Nothing here contacts a host: the
// others are assumed to have this one's GPUs and cores, unless a scheduler or a file says more.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "device/device.h"

namespace megalith {

enum class HostSource { kThisMachine, kHostFile, kPbs, kSlurm };

struct RankRequest {
  Path host_file;  ///< It takes precedence over a scheduler's hosts.
  std::optional<int64_t> ranks;
  std::optional<int64_t> ranks_per_host;
  int64_t spare_hosts = 0;  ///< The last hosts, which get no ranks until others are lost.
  DeviceKind device = DeviceKind::kCuda;
};

struct HostRanks {
  std::string name;
  int64_t ranks = 0;
};

struct Allocation {
  HostSource source = HostSource::kThisMachine;
  std::vector<HostRanks> hosts;     ///< Those that get ranks, in rank order.
  std::vector<HostRanks> capacity;  ///< All hosts, spares too, with the most ranks of each.
  bool skips_hosts = false;         ///< Some hosts of the source may be lost, and are left out.
  int64_t gpus = 0;                 ///< Per host. Each tile of an Intel GPU counts as one.
  int64_t slurm_gpus = 0;           ///< What Slurm granted per host, whether or not it is used.
  int64_t cores = 0;                ///< Exclusive to the job, per host; 0 if unknown.
  std::vector<std::string> tiles;   ///< The PCI address of each Intel tile of this host.

  int64_t ranks() const;
  int64_t max_ranks() const;
  int64_t max_ranks_per_host() const;

  /// Fills the hosts in order with `count` ranks, or with as many as fit.
  void assign(int64_t count);

  /// Leaves a host out of later assignments.
  void remove(const std::string& host);

  /// Whether all hosts get as many ranks as the first, except the last, which may get fewer.
  bool is_even() const;

  /// For messages: "8 ranks on 2 hosts of the PBS job, with 4 GPUs each".
  std::string description() const;
};

/// A host gets a rank for each slot of a host file, or else for each GPU, or else for each task
/// that it is listed for. Fewer ranks fill the hosts in order; more are refused where hosts have
/// slots or GPUs, and otherwise spread evenly.
Allocation find_allocation(const RankRequest& request);

}  // namespace megalith
