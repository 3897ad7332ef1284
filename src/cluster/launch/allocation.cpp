#include "cluster/launch/allocation.h"

#include <algorithm>
#include <span>

#include "base/environment.h"
#include "base/error.h"
#include "base/integers.h"
#include "base/machine.h"
#include "device/accelerators.h"

namespace megalith {
namespace {

/// What is available, before ranks are assigned.
struct Resources {
  HostSource source = HostSource::kThisMachine;
  std::vector<ListedHost> hosts;
  int64_t gpus = 0;
  int64_t cores = 0;
};

int64_t gpus_here() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible == nullptr) return std::ssize(usable_nvidia_gpus("/"));
  if (hides_all_gpus(visible)) return 0;
  const std::string_view list = visible;
  return std::ranges::count(list, ',') + (list.ends_with(',') ? 0 : 1);
}

/// Slurm writes a request as `4` or as `a100:4`.
int64_t slurm_gpus(const char* variable) {
  const std::string value(env_string(variable));
  return std::strtoll(value.substr(value.rfind(':') + 1).c_str(), nullptr, 10);
}

Resources of_slurm() {
  Resources found{HostSource::kSlurm};
  const char* list = has_env("SLURM_JOB_NODELIST") ? "SLURM_JOB_NODELIST" : "SLURM_NODELIST";
  const std::vector<int64_t> tasks = expand_counts(env_string("SLURM_TASKS_PER_NODE"));
  for (std::string& name : expand_host_ranges(env_string(list))) {
    // Unless the job asks for tasks, Slurm counts one for each core.
    const size_t place = found.hosts.size();
    const bool has_tasks = has_env("SLURM_NTASKS") && place < tasks.size();
    found.hosts.push_back({.name = std::move(name), .mentions = has_tasks ? tasks[place] : 1});
  }
  for (const int64_t gpus : {slurm_gpus("SLURM_GPUS_ON_NODE"), slurm_gpus("SLURM_GPUS_PER_NODE"),
                             slurm_gpus("SLURM_GPUS") / std::ssize(found.hosts), gpus_here()}) {
    if (found.gpus <= 0) found.gpus = gpus;
  }
  const std::vector<int64_t> cores = expand_counts(env_string("SLURM_JOB_CPUS_PER_NODE"));
  if (!cores.empty()) found.cores = std::ranges::min(cores);
  return found;
}

Resources of_pbs() {
  // A job with fewer cores than it can see shares the host, and its own cores are unknown.
  const int64_t cores = std::ssize(allowed_cores());
  const bool is_shared = has_env("NCPUS") && env_int("NCPUS") < cores;
  return {HostSource::kPbs, read_host_file(env_string("PBS_NODEFILE")), gpus_here(),
          is_shared ? 0 : cores};
}

Resources find_resources(const Path& host_file) {
  if (!host_file.empty()) return {HostSource::kHostFile, read_host_file(host_file), gpus_here()};
  if (has_env("SLURM_JOB_NODELIST") || has_env("SLURM_NODELIST")) return of_slurm();
  if (!env_string("PBS_NODEFILE").empty()) return of_pbs();
  return {HostSource::kThisMachine, {{"localhost"}}, gpus_here()};
}

/// Whether the hosts may take more ranks than their default.
bool allows_oversubscription(const Resources& found) {
  const auto has_slots = [](const ListedHost& host) { return host.slots.has_value(); };
  return found.source == HostSource::kThisMachine ||
         (found.gpus == 0 && std::ranges::none_of(found.hosts, has_slots));
}

void keep_first_ranks(std::vector<HostRanks>& hosts, int64_t ranks) {
  for (HostRanks& host : hosts) {
    host.ranks = std::min(host.ranks, ranks);
    ranks -= host.ranks;
  }
  std::erase_if(hosts, [](const HostRanks& host) { return host.ranks == 0; });
}

std::string counted(int64_t count, std::string_view thing) {
  return fmt::format("{} {}{}", count, thing, count == 1 ? "" : "s");
}

}  // namespace

int64_t Allocation::ranks() const {
  int64_t sum = 0;
  for (const HostRanks& host : hosts) sum += host.ranks;
  return sum;
}

int64_t Allocation::max_ranks_per_host() const {
  return std::ranges::max_element(hosts, {}, &HostRanks::ranks)->ranks;
}

bool Allocation::is_even() const {
  const int64_t most = max_ranks_per_host();
  return std::ranges::all_of(std::span(hosts).first(hosts.size() - 1),
                             [&](const HostRanks& host) { return host.ranks == most; });
}

std::string Allocation::description() const {
  const std::string gpu_text = gpus > 0 ? counted(gpus, "GPU") : "no GPU";
  if (source == HostSource::kThisMachine) {
    return fmt::format("{} on this machine, with {}", counted(ranks(), "rank"), gpu_text);
  }
  const char* job = source == HostSource::kPbs ? "PBS job" : "Slurm job";
  const std::string text = fmt::format("{} on {} of the {}", counted(ranks(), "rank"),
                                       counted(std::ssize(hosts), "host"),
                                       source == HostSource::kHostFile ? "host file" : job);
  return source == HostSource::kHostFile ? text : fmt::format("{}, with {} each", text, gpu_text);
}

Allocation find_allocation(const RankRequest& request) {
  Resources found = find_resources(request.host_file);
  if (!request.uses_gpus) found.gpus = 0;
  Allocation allocation{.source = found.source, .gpus = found.gpus, .cores = found.cores};
  for (const ListedHost& host : found.hosts) {
    const int64_t by_default = host.slots.value_or(found.gpus > 0 ? found.gpus : host.mentions);
    allocation.hosts.push_back({host.name, request.ranks_per_host.value_or(by_default)});
  }
  const int64_t ranks = request.ranks.value_or(allocation.ranks());
  if (ranks > allocation.ranks()) {
    const int64_t needed = divide_up(ranks, std::ssize(found.hosts));
    if (request.ranks_per_host || !allows_oversubscription(found)) {
      refuse("-n {} is more than the {}; lower it, or give --ranks-per-node {}", ranks,
             allocation.description(), needed);
    }
    for (HostRanks& host : allocation.hosts) host.ranks = needed;
  }
  keep_first_ranks(allocation.hosts, ranks);
  if (allocation.hosts.empty()) refuse("SLURM_TASKS_PER_NODE assigns no tasks to any host");
  return allocation;
}

}  // namespace megalith
