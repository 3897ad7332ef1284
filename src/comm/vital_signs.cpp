#include "comm/vital_signs.h"

#include <pthread.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <string>
#include <utility>

#include "base/integers.h"

namespace megalith {
namespace {

/// Heartbeats and these readings themselves move less between two looks.
constexpr int64_t kLeastBytesOfWork = 32 * kKiB;

int64_t bytes_read_and_written() {
  std::ifstream counters("/proc/self/io");
  int64_t total = 0;
  std::string name;
  for (int64_t count = 0; counters >> name >> count;) {
    if (name.ends_with("char:") || name.ends_with("_bytes:")) total += count;
  }
  return total;
}

/// Reading a mapped file shows here alone.
int64_t bytes_in_memory() {
  int64_t mapped_pages = 0;
  int64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  return resident_pages * sysconf(_SC_PAGESIZE);
}

}  // namespace

VitalSigns::VitalSigns(const Heartbeat& pulse) : pulse_(pulse) {
  pthread_getcpuclockid(pthread_self(), &main_thread_);
}

VitalSigns::Change VitalSigns::look() {
  const Reading before = std::exchange(last_, read());
  const bool has_run = last_.processor_nanoseconds != before.processor_nanoseconds;
  const int64_t bytes =
      last_.file_bytes - before.file_bytes + std::abs(last_.resident_bytes - before.resident_bytes);
  return {.has_worked = last_.ticks != before.ticks || bytes >= kLeastBytesOfWork ||
                        (has_run && !pulse_.may_be_waiting()),
          .has_run = has_run};
}

VitalSigns::Reading VitalSigns::read() const {
  std::timespec time{};
  clock_gettime(main_thread_, &time);
  return {.ticks = pulse_.ticks(),
          .processor_nanoseconds = 1'000'000'000 * time.tv_sec + time.tv_nsec,
          .file_bytes = bytes_read_and_written(),
          .resident_bytes = bytes_in_memory()};
}

}  // namespace megalith
