#include "device/cuda/memory.h"

#include <cuda.h>

#include <bit>
#include <utility>
#include <vector>

#include "base/environment.h"
#include "base/error.h"
#include "device/cuda/runtime.h"
#include "device/gpu/gpu_device.h"

namespace megalith {
namespace {

/// An upper bound on what CUDA, its libraries and NCCL take per process, outside the arenas.
constexpr int64_t kMaxOverheadBytes = 4 * kGiB;

[[noreturn]] void fail_for_memory(int64_t wanted, int64_t held) {
  const auto [free_bytes, total_bytes] = gpu_memory();
  const int64_t elsewhere = total_bytes - free_bytes - held;
  const std::string sizes = fmt::format(
      "this rank holds {} MiB, another {} MiB are needed, and {} of the GPU's {} MiB are free",
      held / kMiB, divide_up(wanted, kMiB), free_bytes / kMiB, total_bytes / kMiB);
  if (elsewhere <= kMaxOverheadBytes) fail_for_gpu_memory(DeviceKind::kCuda, sizes);
  fail_for_gpu_memory(DeviceKind::kCuda, sizes,
                      fmt::format("something else holds {} MiB, so see with nvidia-smi whether "
                                  "another job or rank is on this GPU",
                                  elsewhere / kMiB));
}

/// Virtual memory needs the driver API. The runtime looks up its functions, so we need not link it.
void* driver_function(const char* name) {
  void* function = nullptr;
#if CUDART_VERSION >= 12050
  const cudaError_t status =
      cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault, nullptr);
#else
  const cudaError_t status = cudaGetDriverEntryPoint(name, &function, cudaEnableDefault, nullptr);
#endif
  check_cuda(status, "reach the driver");
  if (function == nullptr) fail("the NVIDIA driver has no {}; update it", name);
  return function;
}

#define MEGALITH_DRIVER(function) \
  reinterpret_cast<decltype(&(function))>(driver_function(#function))

void check_driver(CUresult status, const char* action) {
  // The runtime numbers its errors as the driver does.
  check_cuda(static_cast<cudaError_t>(status), action);
}

/// Some virtual GPUs lack CUDA's virtual memory management.
bool has_virtual_memory() {
  int has = 0;
  check_driver(MEGALITH_DRIVER(cuDeviceGetAttribute)(
                   &has, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, current_gpu()),
               "read the GPU's properties");
  return has != 0;
}

class GpuRange final : public AddressRange {
 public:
  explicit GpuRange(std::function<int64_t()> held)
      : held_(std::move(held)), size_(round_up(gpu_memory().total_bytes, kStepBytes)) {
    check_driver(MEGALITH_DRIVER(cuMemAddressReserve)(&start_, size_, 0, 0, 0),
                 "reserve addresses");
  }

  GpuRange(const GpuRange&) = delete;
  GpuRange& operator=(const GpuRange&) = delete;

  ~GpuRange() override {
    cudaDeviceSynchronize();  // Unmapping does not wait for the work that still uses the memory.
    CUdeviceptr next = start_;
    for (const int64_t bytes : pieces_) unmap_(std::exchange(next, next + bytes), bytes);
    free_addresses_(start_, size_);
  }

  std::byte* start() const override { return std::bit_cast<std::byte*>(start_); }

  void extend(int64_t bytes) override {
    if (bytes > size_ - mapped_) fail_for_memory(bytes, held_());
    const CUmemLocation gpu{CU_MEM_LOCATION_TYPE_DEVICE, current_gpu()};
    const CUmemAllocationProp kind{.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = gpu};
    CUmemGenericAllocationHandle memory = 0;
    const CUresult created = MEGALITH_DRIVER(cuMemCreate)(&memory, bytes, &kind, 0);
    if (created == CUDA_ERROR_OUT_OF_MEMORY) fail_for_memory(bytes, held_());
    check_driver(created, "allocate memory");

    const CUdeviceptr first = start_ + mapped_;
    const CUresult mapped = MEGALITH_DRIVER(cuMemMap)(first, bytes, 0, memory, 0);
    MEGALITH_DRIVER(cuMemRelease)(memory);  // The mapping keeps it.
    check_driver(mapped, "map memory");
    pieces_.push_back(bytes);
    mapped_ += bytes;
    const CUmemAccessDesc access{gpu, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    check_driver(MEGALITH_DRIVER(cuMemSetAccess)(first, bytes, &access, 1), "map memory");
  }

 private:
  decltype(&cuMemUnmap) unmap_ = MEGALITH_DRIVER(cuMemUnmap);
  decltype(&cuMemAddressFree) free_addresses_ = MEGALITH_DRIVER(cuMemAddressFree);
  std::function<int64_t()> held_;
  int64_t size_;
  CUdeviceptr start_ = 0;
  int64_t mapped_ = 0;
  std::vector<int64_t> pieces_;  // Each is unmapped as it was mapped.
};

Arenas arena_of_chunks(const std::function<int64_t()>& held, int64_t chunk_bytes) {
  const auto reserve = [held](int64_t bytes) -> std::shared_ptr<std::byte> {
    void* start = nullptr;
    const cudaError_t status = cudaMalloc(&start, bytes);
    if (status == cudaErrorMemoryAllocation) fail_for_memory(bytes, held());
    check_cuda(status, "allocate memory");
    return {static_cast<std::byte*>(start), [](std::byte* memory) {
              cudaDeviceSynchronize();  // Queued work may still use it.
              cudaFree(memory);
            }};
  };
  return {std::make_unique<Arena>(reserve, chunk_bytes)};
}

}  // namespace

GpuMemory gpu_memory() {
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  check_cuda(cudaMemGetInfo(&free_bytes, &total_bytes), "read the GPU's free memory");
  return {static_cast<int64_t>(free_bytes), static_cast<int64_t>(total_bytes)};
}

Arenas gpu_arenas(const std::function<int64_t()>& held) {
  // compute-sanitizer knows the bounds of each cudaMalloc, but not of the tensors in an arena.
  if (!env_string("MEGALITH_SEPARATE_TENSORS").empty()) return arena_of_chunks(held, 0);
  if (!has_virtual_memory()) return arena_of_chunks(held, 512 * kMiB);
  const auto arena = [&] { return std::make_unique<Arena>(std::make_unique<GpuRange>(held)); };
  return {arena(), arena()};
}

}  // namespace megalith
