#include "comm/seat.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <set>
#include <sstream>

#include "base/machine.h"

namespace megalith {

LocalRank take_seat(World& world) {
  const std::string own_host = host_name();
  std::string own = own_host + '\n';
  for (const int core : allowed_cores()) own += std::to_string(core) + ' ';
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
  LocalRank seat = seat_among(allowed, local_rank, core_quota());
  seat.hosts = static_cast<int>(hosts.size());
  return seat;
}

LocalRank seat_among(std::span<const std::vector<int>> allowed, int own, int quota) {
  std::map<int, int> users;
  for (const std::vector<int>& cores : allowed) {
    for (const int core : cores) ++users[core];
  }
  double share = 1e-6;  // Lest three thirds come to less than one.
  for (const int core : allowed[own]) share += 1.0 / users[core];
  const int cores = std::min(static_cast<int>(share), quota / static_cast<int>(allowed.size()));
  return {.local_rank = own,
          .cores = std::max(cores, 1),
          .idle_cores = std::max(quota - static_cast<int>(users.size()), 0)};
}

}  // namespace megalith
