#include "comm/transport.h"

#include <new>
#include <set>

#include "base/error.h"
#include "base/machine.h"
#include "comm/heartbeat.h"
#include "comm/nccl/gpus.h"

namespace megalith {
namespace {

OpenedNccl try_nccl(World& world) {
  if constexpr (kCudaIsBuilt) return open_nccl(world);
  return {.state = "this build has no CUDA"};
}

/// Uses NCCL only if every rank can load it and has its own GPU.
OpenedNccl agree_on_nccl(World& world) {
  std::string address = host_name();
  if constexpr (kCudaIsBuilt) address += ' ' + gpu_address();
  const std::vector<std::string> addresses = world.exchange(address);
  if (std::set(addresses.begin(), addresses.end()).size() < addresses.size()) {
    return {.state = "NCCL does not let ranks share a GPU"};
  }
  OpenedNccl nccl;
  world.together([&] { nccl = try_nccl(world); });
  for (const std::string& problem : world.exchange(nccl.wrapper ? "" : nccl.state)) {
    if (!problem.empty()) return {.state = problem};
  }
  return nccl;
}

Transport choose(World& world, const Device& device, bool may_use_nccl) {
  if (device.kind() != DeviceKind::kCuda) return {mpi_library()};
  const OpenedNccl nccl = may_use_nccl ? agree_on_nccl(world) : OpenedNccl{.state = "as asked"};
  if (nccl.wrapper) return {nccl.state, nccl.wrapper};
  Transport staged{fmt::format("{}, through host memory ({})", mpi_library(), nccl.state)};
  if constexpr (kCudaIsBuilt) staged.wrapper = host_staging(reserve_pinned_memory);
  return staged;
}

}  // namespace

std::shared_ptr<std::byte> reserve_host_memory(int64_t bytes) {
  static constexpr std::align_val_t kAlignment{Arena::kAlignment};
  return {static_cast<std::byte*>(operator new(bytes, kAlignment)),
          [](std::byte* memory) { operator delete(memory, kAlignment); }};
}

std::string nccl_state() {
  World alone;
  return try_nccl(alone).state;
}

void choose_transport(World& world, const Device& device, std::string_view backend) {
  const int64_t gpus = world.sum(device.kind() == DeviceKind::kCuda ? 1 : 0);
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
