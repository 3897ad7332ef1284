#include "base/machine.h"

#include <sched.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <fstream>

#include "base/integers.h"

namespace megalith {

// A cgroup file that says "max" does not read as a number, and so sets no limit.

int usable_cores() {
  cpu_set_t mask;
  int64_t cores = sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask) : get_nprocs();
  int64_t quota = 0;
  int64_t period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && period > 0) {
    cores = std::min(cores, divide_up(quota, period));
  }
  return static_cast<int>(std::max<int64_t>(cores, 1));
}

int64_t usable_memory_bytes() {
  struct sysinfo system{};
  sysinfo(&system);
  auto bytes = static_cast<int64_t>((system.totalram + system.totalswap) * system.mem_unit);
  if (int64_t limit = 0; std::ifstream("/sys/fs/cgroup/memory.max") >> limit) {
    bytes = std::min(bytes, limit);
  }
  return bytes;
}

}  // namespace megalith
