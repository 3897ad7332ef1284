#include "comm/launcher.h"

#include <cstdlib>

#include "base/error.h"
#include "base/files.h"
#include "comm/mpi/start.h"

namespace megalith {
namespace {

bool is_set(const char* variable) { return std::getenv(variable) != nullptr; }

int64_t number_in(const char* variable) {
  return is_set(variable) ? std::strtoll(std::getenv(variable), nullptr, 10) : 0;
}

struct Launch {
  const char* variable = nullptr;  ///< The one that tells.
  bool has_others = false;
  bool may_have_others = false;
};

Launch read_launch() {
  // The innermost launcher first. Slurm's count is that of a step, which a batch script lacks.
  for (const char* size :
       {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (is_set(size)) return {size, number_in(size) > 1, number_in(size) > 1};
  }
  // Others tell only the rank.
  for (const char* rank : {"PMIX_RANK", "PMI_RANK", "PMI_ID", "PALS_RANKID"}) {
    if (is_set(rank)) return {rank, number_in(rank) > 0, true};
  }
  return {};
}

/// torchrun and deepspeed set RANK too. Without it, a batch script is only planning ahead.
bool is_started_for_pytorch() {
  const bool is_batch_script = (is_set("SLURM_JOB_ID") || is_set("PBS_JOBID")) && !is_set("RANK");
  return number_in("WORLD_SIZE") > 1 && !is_batch_script;
}

[[noreturn]] void refuse_to_run_alone(const char* variable, std::string_view reason) {
  refuse("{}={} says that this is one of several ranks, but {}. To run one process, unset {}",
         variable, std::getenv(variable), reason, variable);
}

std::string why_mpi_joined_nobody() {
  if (mpi_library().empty()) return "this build has no MPI; rebuild with -DMEGALITH_MPI=ON";
  return fmt::format(
      "{} finds no others; use that library's own mpiexec, or srun --mpi=pmix "
      "(or pmi2)",
      mpi_library());
}

std::unique_ptr<World> start_ranks() {
  // NCCL's streams block each other if they share a queue of the GPU, and Megatron's scripts ask
  // for a single one. CUDA reads this as it starts, which may be inside MPI.
  if (kCudaIsBuilt) setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);
  return start_mpi();
}

void fall_silent() {
  FILE* nowhere = std::fopen("/dev/null", "w");
  if (nowhere == nullptr || std::freopen("/dev/null", "w", stdout) == nullptr) {
    fail("cannot open /dev/null: {}", system_reason());
  }
  stderr = nowhere;
}

}  // namespace

std::unique_ptr<World> join_world() {
  const auto [variable, has_others, may_have_others] = read_launch();
  std::unique_ptr<World> world = may_have_others ? start_ranks() : std::make_unique<World>();
  if (world->size() == 1 && has_others) refuse_to_run_alone(variable, why_mpi_joined_nobody());
  if (world->size() == 1 && is_started_for_pytorch()) {
    refuse_to_run_alone("WORLD_SIZE",
                        "ranks are started by mpiexec or srun, not by torchrun or deepspeed");
  }
  if (!world->is_first()) fall_silent();
  return world;
}

}  // namespace megalith
