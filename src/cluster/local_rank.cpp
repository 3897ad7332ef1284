#include "cluster/local_rank.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <set>
#include <sstream>

#include "base/machine.h"

namespace megalith {
namespace {

/// This rank's share if it runs on `cores`. Every rank calls it.
LocalRank share_with_cores(World& world, const std::vector<int>& cores) {
  const std::string own_host = host_name();
  std::string own = own_host + '\n';
  for (const int core : cores) own += std::to_string(core) + ' ';
  const std::vector<std::string> texts = world.exchange(own);

  std::set<std::string> hosts;
  std::vector<std::vector<int>> allowed;
  int local_rank = 0;
  for (int rank = 0; rank < world.size(); ++rank) {
    std::istringstream text(texts[rank]);
    std::string host;
    std::getline(text, host);
    hosts.insert(host);
    if (host != own_host) continue;
    if (rank < world.rank()) ++local_rank;
    allowed.emplace_back(std::istream_iterator<int>(text), std::istream_iterator<int>());
  }
  LocalRank local = divide_cores(allowed, local_rank, core_quota());
  local.hosts = static_cast<int>(hosts.size());
  return local;
}

}  // namespace

LocalRank find_local_rank(World& world) { return share_with_cores(world, allowed_cores()); }

void bind_near_gpu(World& world, const LocalRank& local, const std::string& pci_address) {
  const std::vector<int> allowed = allowed_cores();
  const std::vector<int> near = cores_near(pci_address, allowed);
  const LocalRank bound = share_with_cores(world, near);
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

}  // namespace megalith
