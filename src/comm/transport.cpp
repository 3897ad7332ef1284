#include "comm/transport.h"

#include <new>
#include <set>
#include <utility>

#include "base/error.h"
#include "comm/gpu_collectives.h"
#include "comm/heartbeat.h"
#include "device/gpu/backend.h"
#include "device/gpu/gpu_device.h"

namespace megalith {
namespace {

const char* collectives_library() {
  return built_gpu_kind() == DeviceKind::kXpu ? "oneCCL" : "NCCL";
}

/// Uses the vendor's library only if every rank can load it and has its own GPU.
GpuCollectives agree_on_library(World& world, const GpuDevice& gpu) {
  const std::vector<std::string> gpus = world.host().exchange(gpu.identifier());
  const bool shares = !gpu.runs_on_cpu() && std::set(gpus.begin(), gpus.end()).size() < gpus.size();
  if (world.sum(shares ? 1 : 0) > 0)
    return {.state = fmt::format("{} does not let ranks share a GPU", collectives_library())};
  GpuCollectives library;
  world.together([&] { library = open_gpu_collectives(world); });
  std::string problem = world.first_non_empty(library.wrapper ? "" : library.state);
  return problem.empty() ? library : GpuCollectives{.state = std::move(problem)};
}

Transport choose(World& world, Device& device, bool may_use_library) {
  if (!device.is_gpu()) return {mpi_library()};
  const GpuCollectives library = may_use_library ? agree_on_library(world, as_gpu(device))
                                                 : GpuCollectives{.state = "as asked"};
  if (library.wrapper) return {library.state, library.wrapper};
  return {fmt::format("{}, through host memory ({})", mpi_library(), library.state),
          host_staging(as_gpu(device).queue().pinned_memory())};
}

bool is_as_asked(std::string_view backend, std::string_view transport) {
  if (backend == "nccl") return transport.starts_with("NCCL");
  if (backend == "ccl" || backend == "xccl") return transport.starts_with("oneCCL");
  return backend.empty() || backend == "mpi";
}

/// SYCL's CPU device does not count, so that a node with a broken driver cannot slow a whole job.
void require_same_kind(World& world, Device& device) {
  const int64_t gpus = world.sum(device.is_gpu() && !as_gpu(device).runs_on_cpu() ? 1 : 0);
  if (gpus == 0 || gpus == world.size()) return;
  refuse(
      "only {} of the {} ranks found a GPU; {} to see which did not, or --device cpu to run "
      "without GPUs",
      gpus, world.size(),
      built_gpu_kind() == DeviceKind::kXpu ? "run sycl-ls on each host" : "pass --device cuda");
}

}  // namespace

std::shared_ptr<std::byte> reserve_host_memory(int64_t bytes) {
  static constexpr std::align_val_t kAlignment{Arena::kAlignment};
  return {static_cast<std::byte*>(operator new(bytes, kAlignment)),
          [](std::byte* memory) { operator delete(memory, kAlignment); }};
}

std::string gpu_collectives_state(DeviceKind gpu) {
  if (built_gpu_kind() != gpu)
    return gpu == DeviceKind::kXpu ? "this build has no SYCL" : "this build has no CUDA";
  World alone;
  return open_gpu_collectives(alone).state;
}

void choose_transport(World& world, Device& device, std::string_view backend) {
  require_same_kind(world, device);
  if (device.is_gpu()) world.heartbeat().set_spinning();
  world.use(choose(world, device, backend != "mpi"));
  const std::string& choice = world.transport().name;
  if (!is_as_asked(backend, choice)) {
    note("--distributed-backend {} is not available here; falling back to {}", backend, choice);
  }
}

}  // namespace megalith
