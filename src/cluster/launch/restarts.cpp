#include "cluster/launch/restarts.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>

#include "base/error.h"
#include "cluster/launch/supervisor.h"
#include "comm/failure.h"

namespace megalith {
namespace {

using Hosts = std::vector<std::string>;

/// Finds the hosts on which the launcher can no longer start a process.
class HostSearch {
 public:
  HostSearch(Supervisor& supervisor, std::function<std::vector<std::string>(const Hosts&)> probe,
             double seconds)
      : supervisor_(supervisor), probe_(std::move(probe)), seconds_(seconds) {}

  /// Probes groups, and splits those that fail, so 1,024 hosts take two rounds. A host must fail at
  /// least twice, the last time alone. If all fail, the cause is not a host, and none is returned.
  Hosts lost_among(const Hosts& all) const {
    int64_t size = divide_up(std::ssize(all), kProbesAtOnce);
    Hosts suspects = in_failing_groups(all, size);
    if (suspects.size() == all.size()) return {};
    do {
      size = std::min(divide_up(size, 2), divide_up(std::ssize(suspects), kProbesAtOnce));
      suspects = in_failing_groups(suspects, size);
    } while (size > 1);
    return suspects;
  }

 private:
  static constexpr int64_t kProbesAtOnce = 32;

  Hosts in_failing_groups(const Hosts& hosts, int64_t size) const {
    Hosts failed;
    for (auto next = hosts.begin(); next != hosts.end() && !supervisor_.was_signalled();) {
      std::vector<Hosts> groups;
      std::vector<std::vector<std::string>> commands;
      while (next != hosts.end() && std::ssize(groups) < kProbesAtOnce) {
        const auto end = std::ranges::next(next, size, hosts.end());
        commands.push_back(probe_(groups.emplace_back(next, end)));
        next = end;
      }
      const std::vector<bool> has_answered = supervisor_.try_all(commands, seconds_);
      for (size_t i = 0; i < groups.size(); ++i) {
        if (!has_answered[i]) failed.insert(failed.end(), groups[i].begin(), groups[i].end());
      }
    }
    return failed;
  }

  Supervisor& supervisor_;
  std::function<std::vector<std::string>(const Hosts&)> probe_;
  double seconds_;
};

Hosts names_of(const std::vector<HostRanks>& hosts) {
  Hosts names(hosts.size());
  std::ranges::transform(hosts, names.begin(), &HostRanks::name);
  return names;
}

/// Reassigns the ranks, or fewer of them, in which case `command` gets a flag.
void go_on_without(const Hosts& lost, const RestartPolicy& policy, bool has_saved,
                   Allocation& allocation, std::vector<std::string>& command) {
  note("launch: no answer from {}", fmt::join(lost, ", "));
  int64_t ranks = allocation.ranks();
  for (const std::string& host : lost) allocation.remove(host);
  if (allocation.max_ranks() < ranks) {
    const SmallerJob smaller = policy.shrink(allocation.max_ranks(), has_saved);
    ranks = smaller.ranks;
    command.push_back(smaller.flag);
  }
  allocation.assign(ranks);
  note("launch: going on with {}", allocation.description());
}

}  // namespace

int run_with_restarts(const Launcher& launcher, Allocation allocation,
                      std::vector<std::string> command, const RestartPolicy& policy) {
  Supervisor supervisor;
  const auto probe = [&](const Hosts& hosts) {
    return probe_command(launcher, allocation, hosts, command.front());
  };
  const HostSearch search(supervisor, probe, policy.answer_seconds);
  const auto start = std::chrono::steady_clock::now();
  const auto earlier_save = policy.last_save_time();
  std::vector<std::string> flags_of_restart;
  for (int64_t restart = 1;; ++restart) {
    std::vector<std::string> argv = launcher_command(launcher, allocation, command);
    argv.insert(argv.end(), flags_of_restart.begin(), flags_of_restart.end());
    const int status = supervisor.run(argv);
    if (status == 0 || status == kBadInputStatus || supervisor.was_signalled()) return status;
    if (restart > policy.max_restarts) {
      note("launch: the job failed with status {}, and --max-restarts {} is used up", status,
           policy.max_restarts);
      return status;
    }
    const bool has_saved = policy.last_save_time() != earlier_save;
    note("launch: the job failed with status {}; restart {} of {}, from {}", status, restart,
         policy.max_restarts, has_saved ? "its last checkpoint" : "where it began");
    const Hosts lost =
        allocation.capacity.size() > 1 ? search.lost_among(names_of(allocation.capacity)) : Hosts();
    if (supervisor.was_signalled()) return status;
    if (const Failure failure = attempt([&] {
          if (!lost.empty()) go_on_without(lost, policy, has_saved, allocation, command);
        })) {
      note("launch: cannot go on with the remaining hosts: {}", failure.message);
      return status;
    }
    flags_of_restart.clear();
    if (has_saved) flags_of_restart.emplace_back("--resume");
    if (policy.exit_minutes) {
      const std::chrono::duration<double, std::ratio<60>> used =
          std::chrono::steady_clock::now() - start;
      flags_of_restart.push_back(fmt::format("--exit-duration-in-mins={}",
                                             std::max(*policy.exit_minutes - used.count(), 0.0)));
    }
  }
}

}  // namespace megalith
