#include "cluster/progress_monitor.h"

#include <pthread.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <string>
#include <utility>

#include "base/integers.h"

namespace megalith {
namespace {

/// Heartbeats and these readings themselves transfer less than this between two samples.
constexpr int64_t kMinBytesOfWork = 32 * kKiB;

int64_t bytes_read_and_written() {
  std::ifstream counters("/proc/self/io");
  int64_t total = 0;
  std::string name;
  for (int64_t count = 0; counters >> name >> count;) {
    if (name.ends_with("char:") || name.ends_with("_bytes:")) total += count;
  }
  return total;
}

/// Reading a mapped file shows only here.
int64_t resident_set_bytes() {
  int64_t mapped_pages = 0;
  int64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  return resident_pages * sysconf(_SC_PAGESIZE);
}

}  // namespace

ProgressMonitor::ProgressMonitor(const Heartbeat& heartbeat) : heartbeat_(heartbeat) {
  pthread_getcpuclockid(pthread_self(), &main_thread_);
}

ProgressMonitor::Change ProgressMonitor::sample() {
  const Reading before = std::exchange(last_, read());
  const bool has_run = last_.cpu_nanoseconds != before.cpu_nanoseconds;
  const int64_t bytes =
      last_.file_bytes - before.file_bytes + std::abs(last_.resident_bytes - before.resident_bytes);
  return {.has_worked = last_.ticks != before.ticks || bytes >= kMinBytesOfWork ||
                        (has_run && !heartbeat_.may_be_waiting()),
          .has_run = has_run};
}

ProgressMonitor::Reading ProgressMonitor::read() const {
  std::timespec time{};
  clock_gettime(main_thread_, &time);
  return {.ticks = heartbeat_.ticks(),
          .cpu_nanoseconds = 1'000'000'000 * time.tv_sec + time.tv_nsec,
          .file_bytes = bytes_read_and_written(),
          .resident_bytes = resident_set_bytes()};
}

}  // namespace megalith
