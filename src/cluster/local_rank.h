// This rank's index among the ranks of its host, its share of their cores, and its CPU affinity.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "comm/world.h"

namespace megalith {

struct LocalRank {
  int local_rank = 0;
  int cores = 1;                   ///< At least one, however many ranks share them.
  bool is_oversubscribed = false;  ///< Its true share is less than one core.
  int idle_cores = 0;              ///< Cores of this host to which the launcher bound no rank.
  int hosts = 1;                   ///< In the whole job.
};

/// Every rank calls it.
LocalRank find_local_rank(World& world);

/// The share of local rank `own`, given the cores that each rank of the host may run on. Each core
/// is divided among the ranks that may use it, and `quota` among all of them.
LocalRank divide_cores(std::span<const std::vector<int>> allowed, int own, int quota);

/// Binds this rank to the cores nearest to its GPU, whose PCI address is given. It does nothing if
/// the rank is bound already, if hwloc does not know the GPU, or if the rank's share would fall
/// below `local.cores`, as when all GPUs in use are on one socket. Every rank calls it.
void bind_near_gpu(World& world, const LocalRank& local, const std::string& pci_address);

/// For `doctor`: says if a rank shares its GPU or runs far from it, and is otherwise empty.
/// `near_gpu` is empty if those cores are unknown.
std::string misplacement(int64_t ranks_on_its_gpu, const std::vector<int>& cores,
                         const std::vector<int>& near_gpu);

/// Writes ascending numbers as "1-8,12".
std::string core_ranges(const std::vector<int>& cores);

}  // namespace megalith
