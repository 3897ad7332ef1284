#include "config/flags/offload.h"

namespace megalith {
namespace {

constexpr const char* kOptimizer = "--offload-optimizer";
constexpr const char* kParameters = "--offload-param";
constexpr const char* kFolder = "--nvme-path";

}  // namespace

void add_offload_flags(Options& options, OffloadFlags& flags) {
  const std::vector<std::pair<std::string, Tier>> tiers = {{"cpu", Tier::kHost},
                                                           {"nvme", Tier::kDisk}};
  options.choice(kOptimizer, flags.optimizer, tiers,
                 "Master weights and optimizer state wait in host memory or on a disk, and the "
                 "host's cores update them.");
  options.toggle("--cpu-optimizer", flags.cpu_optimizer, "The same as --offload-optimizer cpu.");
  options.choice(kParameters, flags.parameters, tiers,
                 "So do the weights, between their uses. It implies --zero-stage 3, and is the "
                 "default of --offload-optimizer.");
  options.add(kFolder, flags.folder, "A folder on that disk. Nothing stays behind in it.");
}

OffloadSettings to_offload(const OffloadFlags& flags, std::optional<int64_t> zero_stage) {
  if (flags.parameters != Tier::kDevice && zero_stage.value_or(3) != 3) {
    refuse("{} needs --zero-stage 3, not {}; or offload the optimizer alone", kParameters,
           *zero_stage);
  }
  OffloadSettings offload{flags.optimizer, flags.parameters, flags.folder.string()};
  // DeepSpeed's jobs give --cpu-optimizer beside either device in the JSON.
  if (!offload.any()) offload.optimizer = flags.cpu_optimizer ? Tier::kHost : flags.parameters;
  if (offload.uses(Tier::kDisk) && offload.folder.empty()) {
    refuse("{} nvme needs {}, a folder on a local disk",
           flags.optimizer == Tier::kDisk ? kOptimizer : kParameters, kFolder);
  }
  return offload;
}

void check_offload(const Options& options, const OffloadSettings& offload, OptimizerKind kind) {
  if (offload.any() && kind == OptimizerKind::kMuon) {
    refuse(
        "--optimizer muon multiplies whole matrices on the device, so it does not work with {}, "
        "--cpu-optimizer or {}; try another optimizer, or --zero-stage 3 on more ranks",
        kOptimizer, kParameters);
  }
  if (!offload.uses(Tier::kDisk)) options.report_idle({kFolder}, "with nothing offloaded to nvme");
  if (offload.optimizer == Tier::kDisk)
    options.report_idle({"--cpu-optimizer"}, "with --offload-optimizer nvme");
}

}  // namespace megalith
