#include "cluster/local_rank.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <sstream>

#include "base/machine.h"

namespace megalith {
namespace {

/// This rank's share if it runs on `cores`. Every rank of the host calls it.
LocalRank share_with_cores(World& host, const std::vector<int>& cores) {
  std::vector<std::vector<int>> allowed;
  for (const std::string& list : host.exchange(fmt::to_string(fmt::join(cores, " ")))) {
    std::istringstream text(list);
    allowed.emplace_back(std::istream_iterator<int>(text), std::istream_iterator<int>());
  }
  return divide_cores(allowed, host.rank(), core_quota());
}

}  // namespace

LocalRank find_local_rank(World& world) {
  LocalRank local = share_with_cores(world.host(), allowed_cores());
  local.hosts = static_cast<int>(world.sum(local.local_rank == 0 ? 1 : 0));
  return local;
}

void bind_near_gpu(World& world, const LocalRank& local, const std::string& pci_address) {
  const std::vector<int> allowed = allowed_cores();
  const std::vector<int> near = cores_near(pci_address, allowed);
  const LocalRank bound = share_with_cores(world.host(), near);
  if (near != allowed && bound.cores >= local.cores && !bound.is_oversubscribed)
    bind_to_cores(near);
}

LocalRank divide_cores(std::span<const std::vector<int>> allowed, int own, int quota) {
  std::map<int, int> users;
  for (const std::vector<int>& cores : allowed) {
    for (const int core : cores) ++users[core];
  }
  double share = 1e-6;  // So that three thirds do not round down to zero.
  for (const int core : allowed[own]) share += 1.0 / users[core];
  const int cores = std::min(static_cast<int>(share), quota / static_cast<int>(allowed.size()));
  return {.local_rank = own,
          .cores = std::max(cores, 1),
          .is_oversubscribed = share < 1,
          .idle_cores = std::max(quota - static_cast<int>(users.size()), 0)};
}

std::string misplacement(int64_t ranks_on_its_gpu, const std::vector<int>& cores,
                         const std::vector<int>& near_gpu) {
  if (ranks_on_its_gpu > 1) return fmt::format("is one of {} ranks on its GPU", ranks_on_its_gpu);
  if (near_gpu.empty() || std::ranges::includes(near_gpu, cores)) return "";
  return fmt::format("runs on cores {}, but its GPU is near {}", core_ranges(cores),
                     core_ranges(near_gpu));
}

std::string core_ranges(const std::vector<int>& cores) {
  std::string text;
  for (size_t first = 0, last = 0; first < cores.size(); first = ++last) {
    while (last + 1 < cores.size() && cores[last + 1] == cores[last] + 1) ++last;
    text += fmt::format("{}{}", first > 0 ? "," : "", cores[first]);
    if (last > first) text += fmt::format("-{}", cores[last]);
  }
  return text;
}

}  // namespace megalith
