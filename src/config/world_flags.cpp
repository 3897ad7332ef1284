#include "config/world_flags.h"

#include "base/error.h"
#include "base/machine.h"
#include "comm/seat.h"
#include "comm/transport.h"
#include "config/device_flags.h"

namespace megalith {

void add_backend_flag(Options& options, std::string& backend) {
  std::vector<std::pair<std::string, std::string>> choices = {{"auto", ""}};
  for (const char* name : {"nccl", "mpi", "gloo", "ccl", "xccl", "hccl"}) {
    choices.emplace_back(name, name);
  }
  options.choice("--distributed-backend", backend, choices,
                 "auto takes NCCL between GPUs and MPI otherwise, as does any that is absent.");
}

std::unique_ptr<Device> open_rank(World& world, DeviceSettings& settings,
                                  const std::string& backend) {
  if (world.size() == 1) {
    if (!backend.empty()) note("no effect with one rank: --distributed-backend {}", backend);
    if (settings.threads == 0) settings.threads = usable_cores();
    std::unique_ptr<Device> device = open_and_announce(settings);
    settings.kind = device->kind();
    return device;
  }
  const Seat seat = take_seat(world);
  settings.local_rank = seat.local_rank;
  if (settings.threads == 0) settings.threads = seat.cores;
  std::unique_ptr<Device> device;
  world.together([&] { device = open_and_announce(settings); });
  settings.kind = device->kind();
  choose_transport(world, *device, backend);
  note("ranks: {} on {} host{}, over {}", world.size(), seat.hosts, seat.hosts == 1 ? "" : "s",
       world.transport().name);
  if (device->kind() == DeviceKind::kCpu && seat.idle_cores > 0) {
    note(
        "the ranks are bound to cores that leave {} of this host's idle; mpiexec --bind-to none "
        "frees them",
        seat.idle_cores);
  }
  return device;
}

}  // namespace megalith
