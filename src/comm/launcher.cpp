#include "comm/launcher.h"

#include <cstdlib>

#include "base/environment.h"
#include "base/error.h"
#include "base/files.h"
#include "comm/mpi/start.h"
#include "comm/pulse.h"
#include "comm/start_guard.h"

namespace megalith {
namespace {

constexpr const char* kNotForPytorch =
    "ranks are started by megalith launch, mpiexec or srun, not by torchrun or deepspeed";

struct Launch {
  const char* variable = nullptr;  ///< The one that tells.
  bool has_others = false;
  bool may_have_others = false;
};

Launch read_launch() {
  // The innermost launcher first. Slurm's count is that of a step, which a batch script lacks.
  for (const char* size :
       {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (has_env(size)) return {size, env_int(size) > 1, env_int(size) > 1};
  }
  // Others tell only the rank.
  for (const char* rank : {"PMIX_RANK", "PMI_RANK", "PMI_ID", "PALS_RANKID"}) {
    if (has_env(rank)) return {rank, env_int(rank) > 0, true};
  }
  if (env_int("SLURM_PROCID") > 0) return {"SLURM_PROCID", true, true};
  return {};
}

std::string_view own_rank() {
  for (const char* rank : {"PMIX_RANK", "PALS_RANKID", "PMI_RANK", "SLURM_PROCID"}) {
    if (has_env(rank)) return env_string(rank);
  }
  return {};
}

[[noreturn]] void refuse_to_run_alone(const char* variable, std::string_view reason) {
  refuse("{}={} says that this is one of several ranks, but {}. To run one process, unset {}",
         variable, env_string(variable), reason, variable);
}

std::string why_mpi_joined_nobody() {
  if (mpi_library().empty()) return "this build has no MPI; rebuild with -DMEGALITH_MPI=ON";
  return fmt::format(
      "{} finds no others; use that library's own mpiexec, or srun --mpi=pmix (or pmi2)",
      mpi_library());
}

std::unique_ptr<World> start_ranks(std::optional<double> timeout_minutes) {
  // NCCL's streams block each other if they share a queue of the GPU, and Megatron's scripts ask
  // for a single one. CUDA reads this as it starts, which may be inside MPI.
  if (kCudaIsBuilt) setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);
  const auto pulse = std::make_shared<Heartbeat>();
  if (timeout_minutes) {
    pulse->set_timeout(*timeout_minutes);
    pulse->enter(Activity::kStartUp);
  }
  pulse->call_witness(own_rank());
  const StartGuard guard(own_rank(), *pulse);
  return start_mpi(pulse);
}

void fall_silent() {
  FILE* nowhere = std::fopen("/dev/null", "w");
  if (nowhere == nullptr || std::freopen("/dev/null", "w", stdout) == nullptr) {
    fail("cannot open /dev/null: {}", system_reason());
  }
  stderr = nowhere;
}

}  // namespace

std::unique_ptr<World> join_world(std::optional<double> timeout_minutes) {
  // Under srun or mpiexec, all the processes of one torchrun would claim its rank.
  if (has_env("TORCHELASTIC_RUN_ID") && env_int("LOCAL_WORLD_SIZE") > 1) {
    refuse_to_run_alone("LOCAL_WORLD_SIZE", kNotForPytorch);
  }
  const auto [variable, has_others, may_have_others] = read_launch();
  std::unique_ptr<World> world =
      may_have_others ? start_ranks(timeout_minutes) : std::make_unique<World>();
  if (world->size() == 1 && has_others) refuse_to_run_alone(variable, why_mpi_joined_nobody());
  // Job scripts export WORLD_SIZE for their sums, and only PyTorch's launchers add LOCAL_RANK.
  if (world->size() == 1 && env_int("WORLD_SIZE") > 1 && has_env("LOCAL_RANK")) {
    refuse_to_run_alone("WORLD_SIZE", kNotForPytorch);
  }
  if (!world->is_first()) fall_silent();
  return world;
}

void refuse_to_train_alone(const World& world) {
  if (world.size() > 1) return;
  constexpr const char* kReason = "megalith launch, mpiexec or srun did not start any other";
  if (env_int("WORLD_SIZE") > 1) refuse_to_run_alone("WORLD_SIZE", kReason);
  const bool has_launcher = read_launch().variable != nullptr;
  if (!has_launcher && has_env("SLURM_PROCID") && env_int("SLURM_NTASKS") > 1) {
    refuse_to_run_alone("SLURM_NTASKS", kReason);
  }
}

}  // namespace megalith
