#include "cluster/launch/allocation.h"

#include <algorithm>
#include <span>

#include "base/environment.h"
#include "base/error.h"
#include "base/integers.h"
#include "base/machine.h"
#include "base/strings.h"
#include "cluster/launch/host_list.h"
#include "cluster/time_limit.h"
#include "device/accelerators.h"

namespace megalith {
namespace {

/// What is available, before ranks are assigned.
struct Resources {
  HostSource source = HostSource::kThisMachine;
  std::vector<ListedHost> hosts;
  int64_t cores = 0;
  int64_t slurm_gpus = 0;
};

int64_t nvidia_gpus_here() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible == nullptr) return std::ssize(usable_nvidia_gpus("/"));
  if (hides_all_gpus(visible)) return 0;
  const std::string_view list = visible;
  return std::ranges::count(list, ',') + (list.ends_with(',') ? 0 : 1);
}

/// Slurm writes a request as `4` or as `a100:4`.
int64_t requested_gpus(const char* variable) {
  const std::string value(env_string(variable));
  return std::strtoll(value.substr(value.rfind(':') + 1).c_str(), nullptr, 10);
}

int64_t slurm_gpus_per_host(int64_t hosts) {
  for (const int64_t gpus :
       {requested_gpus("SLURM_GPUS_ON_NODE"), requested_gpus("SLURM_GPUS_PER_NODE"),
        requested_gpus("SLURM_GPUS") / hosts}) {
    if (gpus > 0) return gpus;
  }
  // In the shell that salloc starts on a login node, no variable shows what --gres granted.
  if (has_env("SLURMD_NODENAME") || !has_env("SLURM_JOB_ID")) return 0;
  const std::string job(env_string("SLURM_JOB_ID"));
  const std::string details =
      ask_scheduler({"scontrol", "--details", "show", "job", job}, std::chrono::minutes(1));
  if (details.empty()) note("warning: scontrol did not report the GPUs of job {}", job);
  return gpus_in_job_details(details);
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
  found.slurm_gpus = slurm_gpus_per_host(std::ssize(found.hosts));
  const std::vector<int64_t> cores = expand_counts(env_string("SLURM_JOB_CPUS_PER_NODE"));
  if (!cores.empty()) found.cores = std::ranges::min(cores);
  return found;
}

Resources of_pbs() {
  // A job with fewer cores than it can see shares the host, and its own cores are unknown.
  const int64_t cores = std::ssize(allowed_cores());
  const bool is_shared = has_env("NCPUS") && env_int("NCPUS") < cores;
  return {HostSource::kPbs, read_host_file(env_string("PBS_NODEFILE")), is_shared ? 0 : cores};
}

Resources find_resources(const Path& host_file) {
  if (!host_file.empty()) return {HostSource::kHostFile, read_host_file(host_file)};
  if (has_env("SLURM_JOB_NODELIST") || has_env("SLURM_NODELIST")) return of_slurm();
  if (!env_string("PBS_NODEFILE").empty()) return of_pbs();
  return {HostSource::kThisMachine, {{"localhost"}}};
}

/// Whether the hosts may take more ranks than their default.
bool allows_oversubscription(const Resources& found, int64_t gpus) {
  const auto has_slots = [](const ListedHost& host) { return host.slots.has_value(); };
  return found.source == HostSource::kThisMachine ||
         (gpus == 0 && std::ranges::none_of(found.hosts, has_slots));
}

void count_gpus(DeviceKind device, Allocation& allocation) {
  if (device == DeviceKind::kCpu) return;
  if (device == DeviceKind::kXpu) allocation.tiles = visible_intel_tiles();
  allocation.gpus = allocation.tiles.empty() ? allocation.slurm_gpus : std::ssize(allocation.tiles);
  if (device == DeviceKind::kCuda && allocation.gpus == 0) allocation.gpus = nvidia_gpus_here();
}

int64_t total_ranks(std::span<const HostRanks> hosts) {
  int64_t sum = 0;
  for (const HostRanks& host : hosts) sum += host.ranks;
  return sum;
}

}  // namespace

int64_t Allocation::ranks() const { return total_ranks(hosts); }

int64_t Allocation::max_ranks() const { return total_ranks(capacity); }

void Allocation::assign(int64_t count) {
  hosts = capacity;
  for (HostRanks& host : hosts) {
    host.ranks = std::min(host.ranks, count);
    count -= host.ranks;
  }
  std::erase_if(hosts, [](const HostRanks& host) { return host.ranks == 0; });
}

void Allocation::remove(const std::string& host) {
  std::erase_if(capacity, [&](const HostRanks& each) { return each.name == host; });
  skips_hosts = true;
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
  const std::string gpu_text =
      gpus > 0 ? counted(gpus, tiles.empty() ? "GPU" : "GPU tile") : "no GPU";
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
  const Resources found = find_resources(request.host_file);
  const int64_t active = std::ssize(found.hosts) - request.spare_hosts;
  if (active < 1) {
    refuse("--spare-nodes {} leaves none of the job's {}", request.spare_hosts,
           counted(std::ssize(found.hosts), "host"));
  }
  Allocation allocation{
      .source = found.source, .slurm_gpus = found.slurm_gpus, .cores = found.cores};
  count_gpus(request.device, allocation);
  for (const ListedHost& host : found.hosts) {
    const int64_t by_default =
        host.slots.value_or(allocation.gpus > 0 ? allocation.gpus : host.mentions);
    allocation.capacity.push_back({host.name, request.ranks_per_host.value_or(by_default)});
  }
  allocation.assign(total_ranks(std::span(allocation.capacity).first(active)));
  const int64_t ranks = request.ranks.value_or(allocation.ranks());
  if (ranks > allocation.ranks()) {
    const int64_t needed = divide_up(ranks, active);
    if (request.ranks_per_host || !allows_oversubscription(found, allocation.gpus)) {
      refuse("-n {} is more than the {}; lower it, or give --ranks-per-node {}", ranks,
             allocation.description(), needed);
    }
    for (HostRanks& host : allocation.capacity) host.ranks = needed;
  }
  allocation.assign(ranks);
  if (allocation.hosts.empty()) refuse("SLURM_TASKS_PER_NODE assigns no tasks to any host");
  return allocation;
}

}  // namespace megalith
