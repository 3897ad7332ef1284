#include "device/cpu/cpu_device.h"

#include <omp.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <optional>
#include <vector>

#ifdef __SSE__
#include <xmmintrin.h>
#endif

#include "base/error.h"
#include "base/files.h"
#include "base/integers.h"
#include "base/machine.h"
#include "base/share.h"

namespace megalith {
namespace {

// Pages become resident only when first written, so a large chunk costs nothing. But AMD's L1 cache
// cannot hold two lines that are a multiple of 256 MiB apart, which slows the optimizer to a third
// of its speed. So chunks are no larger than that, and each is followed by a gap.
constexpr int64_t kChunkBytes = 256 * kMiB;
constexpr int64_t kGapBytes = 2 * kMiB;
constexpr int64_t kPageFloats = 4 * kKiB / sizeof(float);

std::shared_ptr<std::byte> reserve_pages(int64_t bytes) {
  const int64_t mapped = bytes + kGapBytes;
  void* start = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) {
    fail(
        "out of memory: cannot get another {} MiB ({}); try a smaller --micro-batch-size or "
        "--recompute-granularity full",
        divide_up(bytes, kMiB), system_reason());
  }
  madvise(start, bytes, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(start), [mapped](std::byte* pages) { munmap(pages, mapped); }};
}

/// Flushes subnormal numbers to zero while it exists. Softmax produces many of them, and x86
/// processors take up to a hundred times longer on each.
class FlushDenormals {
#ifdef __SSE__
 public:
  FlushDenormals() { _mm_setcsr(saved_ | kFlushOutputs | kFlushInputs); }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;
  ~FlushDenormals() { _mm_setcsr(saved_); }

 private:
  static constexpr unsigned kFlushOutputs = 0x8000;
  static constexpr unsigned kFlushInputs = 0x0040;
  unsigned saved_ = _mm_getcsr();
#endif
};

/// Hands out the tasks of one thread's share. It has a cache line of its own.
class alignas(64) TaskQueue {
 public:
  std::optional<int64_t> take(const Extent& tasks) {
    // Looking first spares a finished queue the writes of all the other threads.
    if (taken_ >= tasks.count) return std::nullopt;
    const int64_t index = taken_++;
    return index < tasks.count ? std::optional(tasks.first + index) : std::nullopt;
  }

 private:
  std::atomic<int64_t> taken_ = 0;
};

}  // namespace

CpuDevice& as_cpu(Device& device) { return static_cast<CpuDevice&>(device); }

CpuDevice::CpuDevice(int threads)
    : Device(DeviceKind::kCpu, reserve_pages, kChunkBytes), threads_(threads) {}

std::string CpuDevice::description() const {
  return fmt::format("cpu ({} thread{})", threads_, threads_ == 1 ? "" : "s");
}

int64_t CpuDevice::capacity_bytes() const { return usable_memory_bytes(); }

void CpuDevice::upload(const void* from, const Tensor& to) {
  expect(to.is_contiguous(), "uploads go to contiguous tensors");
  if (to.size() > 0) std::memcpy(to.data(), from, to.bytes());
}

void CpuDevice::download(const Tensor& from, void* to) {
  expect(from.is_contiguous(), "downloads come from contiguous tensors");
  if (from.size() > 0) std::memcpy(to, from.data(), from.bytes());
}

void CpuDevice::set_openmp_threads() const { omp_set_num_threads(threads_); }

int64_t CpuDevice::scratch_bytes(int64_t count, int64_t scratch_floats) const {
  const int64_t workers = std::min<int64_t>(threads_, count);
  return workers * round_up(scratch_floats, kPageFloats) * size_of(DType::kF32);
}

void CpuDevice::run_erased(int64_t count, int64_t scratch_floats, const void* body, Call call) {
  const int64_t share = round_up(scratch_floats, kPageFloats);
  auto* scratch = static_cast<float*>(workspace(scratch_bytes(count, scratch_floats)));
  // Each thread starts on a contiguous share of the tasks, so that it meets the same rows in one
  // kernel after another and finds them in its own cache. Then it helps with the others' shares.
  const int64_t workers = std::min<int64_t>(threads_, count);
  std::vector<TaskQueue> queues(workers);
#pragma omp parallel num_threads(threads_) if (count > 1)
  if (const int64_t thread = omp_get_thread_num(); thread < workers) {
    [[maybe_unused]] const FlushDenormals flush;
    for (int64_t turn = 0; turn < workers; ++turn) {
      const int64_t owner = (thread + turn) % workers;
      const Extent tasks = Share{owner, workers}.of(count);
      while (const std::optional<int64_t> task = queues[owner].take(tasks))
        call(body, *task, scratch + thread * share);
    }
  }
}

void limit_spinning(char** arguments) {
  if (std::getenv("OMP_WAIT_POLICY") != nullptr || std::getenv("GOMP_SPINCOUNT") != nullptr) return;
  std::error_code error;
  const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe", error);
  // If the program was started through the dynamic loader, exec would restart only the loader.
  if (error || program.filename().string().starts_with("ld-")) return;
  // Some tens of microseconds: longer than the gap between two kernels.
  if (setenv("GOMP_SPINCOUNT", "2000", 0) == 0) execv(program.c_str(), arguments);
}

}  // namespace megalith
