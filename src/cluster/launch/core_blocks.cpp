#include "cluster/launch/core_blocks.h"

#include <algorithm>
#include <fstream>
#include <map>

#include "base/error.h"
#include "device/accelerators.h"

namespace megalith {
namespace {

bool is_first_thread_of_core(const Path& root, int cpu) {
  int first = cpu;
  std::ifstream(root / fmt::format("sys/devices/system/cpu/cpu{}/topology", cpu) /
                "thread_siblings_list") >>
      first;
  return first == cpu;
}

}  // namespace

std::vector<std::vector<int>> core_blocks(const Path& root, std::span<const std::string> gpus,
                                          const std::vector<int>& allowed) {
  std::map<std::vector<int>, std::vector<size_t>> ranks_by_cores;
  for (size_t rank = 0; rank < gpus.size(); ++rank)
    ranks_by_cores[cores_local_to(root, gpus[rank])].push_back(rank);
  std::vector<std::vector<int>> blocks(gpus.size());
  for (const auto& [local, ranks] : ranks_by_cores) {
    std::vector<int> cores;
    for (const int cpu : local) {
      if (std::ranges::binary_search(allowed, cpu) && is_first_thread_of_core(root, cpu))
        cores.push_back(cpu);
    }
    if (cores.size() < ranks.size()) return {};
    // Sites run their system services on the first core of each socket.
    if (cores.size() > ranks.size()) std::erase(cores, local.front());
    const int64_t size = std::ssize(cores) / std::ssize(ranks);
    auto next = cores.begin();
    for (const size_t rank : ranks) {
      blocks[rank].assign(next, next + size);
      next += size;
    }
  }
  return blocks;
}

}  // namespace megalith
