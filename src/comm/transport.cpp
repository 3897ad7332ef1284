#include "comm/transport.h"

#include <new>
#include <set>

#include "base/error.h"
#include "base/machine.h"
#include "comm/gpu_collectives.h"
#include "comm/heartbeat.h"
#include "device/gpu/gpu_device.h"

namespace megalith {
namespace {

/// Uses NCCL only if every rank can load it and has its own GPU.
GpuCollectives agree_on_nccl(World& world, const GpuDevice& gpu) {
  const std::string address = host_name() + ' ' + gpu.identifier();
  const std::vector<std::string> addresses = world.exchange(address);
  if (std::set(addresses.begin(), addresses.end()).size() < addresses.size()) {
    return {.state = "NCCL does not let ranks share a GPU"};
  }
  GpuCollectives nccl;
  world.together([&] { nccl = open_gpu_collectives(world); });
  for (const std::string& problem : world.exchange(nccl.wrapper ? "" : nccl.state)) {
    if (!problem.empty()) return {.state = problem};
  }
  return nccl;
}

Transport choose(World& world, Device& device, bool may_use_nccl) {
  if (!device.is_gpu()) return {mpi_library()};
  const GpuCollectives nccl =
      may_use_nccl ? agree_on_nccl(world, as_gpu(device)) : GpuCollectives{.state = "as asked"};
  if (nccl.wrapper) return {nccl.state, nccl.wrapper};
  return {fmt::format("{}, through host memory ({})", mpi_library(), nccl.state),
          host_staging(as_gpu(device).queue().pinned_memory())};
}

}  // namespace

std::shared_ptr<std::byte> reserve_host_memory(int64_t bytes) {
  static constexpr std::align_val_t kAlignment{Arena::kAlignment};
  return {static_cast<std::byte*>(operator new(bytes, kAlignment)),
          [](std::byte* memory) { operator delete(memory, kAlignment); }};
}

std::string nccl_state() {
  World alone;
  return open_gpu_collectives(alone).state;
}

void choose_transport(World& world, Device& device, std::string_view backend) {
  const int64_t gpus = world.sum(device.is_gpu() ? 1 : 0);
  if (gpus != 0 && gpus != world.size()) {
    refuse(
        "only {} of the {} ranks found a GPU; pass --device cuda to see which did not, or --device "
        "cpu to run without GPUs",
        gpus, world.size());
  }
  if (gpus > 0) world.heartbeat().set_spinning();
  world.use(choose(world, device, backend != "mpi"));
  const std::string& choice = world.transport().name;
  const bool is_as_asked =
      backend.empty() || backend == "mpi" || (backend == "nccl" && choice.starts_with("NCCL"));
  if (!is_as_asked) {
    note("--distributed-backend {} is not available here; falling back to {}", backend, choice);
  }
}

}  // namespace megalith
