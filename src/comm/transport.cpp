#include "comm/transport.h"

#include <set>

#include "base/error.h"
#include "base/machine.h"
#include "comm/mpi/start.h"
#include "comm/nccl/gpus.h"
#include "comm/pulse.h"
#include "comm/staged_link.h"

namespace megalith {
namespace {

OpenedNccl try_nccl(World& world) {
  if constexpr (kCudaIsBuilt) return open_nccl(world);
  return {.state = "this build has no CUDA"};
}

/// NCCL only if every rank has it, and a card to itself.
OpenedNccl agree_on_nccl(World& world) {
  std::string card = host_name();
  if constexpr (kCudaIsBuilt) card += ' ' + gpu_address();
  const std::vector<std::string> cards = world.exchange(card);
  if (std::set(cards.begin(), cards.end()).size() < cards.size()) {
    return {.state = "NCCL does not let ranks share a card"};
  }
  OpenedNccl nccl;
  world.together([&] { nccl = try_nccl(world); });
  for (const std::string& problem : world.exchange(nccl.carrier ? "" : nccl.state)) {
    if (!problem.empty()) return {.state = problem};
  }
  return nccl;
}

Transport choose(World& world, const Device& device, bool may_use_nccl) {
  if (device.kind() != DeviceKind::kCuda) return {mpi_library()};
  const OpenedNccl nccl = may_use_nccl ? agree_on_nccl(world) : OpenedNccl{.state = "as asked"};
  if (nccl.carrier) return {nccl.state, nccl.carrier};
  Transport staged{fmt::format("{}, through host memory ({})", mpi_library(), nccl.state)};
  if constexpr (kCudaIsBuilt) staged.carrier = through_host(reserve_pinned_memory);
  return staged;
}

}  // namespace

std::string nccl_state() {
  World alone;
  return try_nccl(alone).state;
}

void choose_transport(World& world, const Device& device, std::string_view backend) {
  const int64_t gpus = world.sum(device.kind() == DeviceKind::kCuda ? 1 : 0);
  if (gpus != 0 && gpus != world.size()) {
    refuse(
        "only {} of the {} ranks found a GPU; --device cuda says which did not, and --device cpu "
        "needs none",
        gpus, world.size());
  }
  if (gpus > 0) world.pulse().set_spinning();
  world.use(choose(world, device, backend != "mpi"));
  const std::string& choice = world.transport().name;
  const bool is_as_asked =
      backend.empty() || backend == "mpi" || (backend == "nccl" && choice.starts_with("NCCL"));
  if (!is_as_asked) {
    note("--distributed-backend {} is not available here; falling back to {}", backend, choice);
  }
}

}  // namespace megalith
