#include "base/machine.h"

#include <sched.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

#include <algorithm>
#include <fstream>

#include "base/integers.h"
#include "base/memory_limits.h"

namespace megalith {

std::string host_name() {
  utsname system{};
  uname(&system);
  return system.nodename;
}

std::vector<int> allowed_cores() {
  cpu_set_t mask;
  const bool is_known = sched_getaffinity(0, sizeof mask, &mask) == 0;
  const int end = is_known ? CPU_SETSIZE : get_nprocs();
  std::vector<int> cores;
  for (int core = 0; core < end; ++core) {
    if (!is_known || CPU_ISSET(core, &mask)) cores.push_back(core);
  }
  return cores;
}

// A cgroup file that says "max" does not read as a number, and so sets no limit.

int core_quota() {
  int64_t cores = get_nprocs();
  int64_t quota = 0;
  int64_t period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && period > 0) {
    cores = std::min(cores, divide_up(quota, period));
  }
  return static_cast<int>(std::max<int64_t>(cores, 1));
}

int usable_cores() { return std::min(static_cast<int>(allowed_cores().size()), core_quota()); }

int64_t usable_memory_bytes() {
  int64_t bytes = INT64_MAX;
  for (const MemoryLimit& limit : memory_limits()) {
    if (limit.is_shared) bytes = std::min(bytes, limit.bytes);
  }
  return bytes;
}

}  // namespace megalith
