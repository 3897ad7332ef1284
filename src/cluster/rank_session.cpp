#include "cluster/rank_session.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "base/environment.h"
#include "base/error.h"
#include "base/files.h"
#include "base/installation.h"
#include "base/machine.h"
#include "cluster/start_guard.h"
#include "comm/transport.h"
#include "device/gpu/backend.h"

namespace megalith {
namespace {

constexpr const char* kNotForPytorch =
    "ranks are started by megalith launch, mpiexec or srun, not by torchrun or deepspeed";

struct DetectedLaunch {
  const char* variable = nullptr;  ///< The environment variable that shows it.
  bool has_others = false;
  bool may_have_others = false;
};

DetectedLaunch from_size(const char* size) { return {size, env_int(size) > 1, env_int(size) > 1}; }
DetectedLaunch from_rank(const char* rank) { return {rank, env_int(rank) > 0, true}; }

/// The innermost launcher comes first, since ranks inherit the variables of any around it.
DetectedLaunch detect_launch() {
  for (const char* size : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE"}) {
    if (has_env(size)) return from_size(size);
  }
  if (has_env("PMI_ID")) return from_rank("PMI_ID");  // Hydra with -pmi-port.
  // Slurm sets this only in a job step, not in a batch script.
  if (has_env("SLURM_STEP_NUM_TASKS")) return from_size("SLURM_STEP_NUM_TASKS");
  for (const char* rank : {"PMIX_RANK", "PMI_RANK", "PALS_RANKID"}) {
    if (has_env(rank)) return from_rank(rank);
  }
  if (env_int("SLURM_PROCID") > 0) return from_rank("SLURM_PROCID");
  return {};
}

std::string_view rank_from_launcher() {
  for (const char* rank : {"PMIX_RANK", "PALS_RANKID", "PMI_RANK", "PMI_ID", "SLURM_PROCID"}) {
    if (has_env(rank)) return env_string(rank);
  }
  return {};
}

[[noreturn]] void refuse_to_run_alone(const char* variable, std::string_view reason) {
  refuse("{}={} says that this is one of several ranks, but {}. To run one process, unset {}",
         variable, env_string(variable), reason, variable);
}

std::string why_mpi_found_no_ranks() {
  if (mpi_library().empty()) return why_there_is_no_mpi();
  return fmt::format(
      "{} finds no others; use that library's own mpiexec, or srun --mpi=pmix (or pmi2)",
      mpi_library());
}

void silence_output() {
  FILE* nowhere = std::fopen("/dev/null", "w");
  if (nowhere == nullptr || std::freopen("/dev/null", "w", stdout) == nullptr) {
    fail("cannot open /dev/null: {}", system_reason());
  }
  stderr = nowhere;
}

}  // namespace

RankSession::~RankSession() {
  if (!death_reporter_) return;  // MPI was never started.
  death_reporter_->dismiss();
  const Deadline deadline(mpi_init_timeout(*heartbeat_), [] {
    print_error(
        fmt::format("MPI_Finalize timed out on {}: a rank is frozen or unreachable", host_name()));
    _exit(1);
  });
  watchdog_.reset();
  world_.reset();
}

void RankSession::join(std::optional<double> timeout_minutes) {
  // Under srun or mpiexec, all the processes of one torchrun would claim the same rank.
  if (has_env("TORCHELASTIC_RUN_ID") && env_int("LOCAL_WORLD_SIZE") > 1) {
    refuse_to_run_alone("LOCAL_WORLD_SIZE", kNotForPytorch);
  }
  const auto [variable, has_others, may_have_others] = detect_launch();
  if (may_have_others) start_ranks(timeout_minutes);
  if (world_->size() == 1 && has_others) refuse_to_run_alone(variable, why_mpi_found_no_ranks());
  // Job scripts export WORLD_SIZE for their own use, but only PyTorch's launchers add LOCAL_RANK.
  if (world_->size() == 1 && env_int("WORLD_SIZE") > 1 && has_env("LOCAL_RANK")) {
    refuse_to_run_alone("WORLD_SIZE", kNotForPytorch);
  }
  if (!world_->is_first()) silence_output();
}

void RankSession::start_ranks(std::optional<double> timeout_minutes) {
  // NCCL's streams block each other if they share a hardware queue, and Megatron's scripts ask for
  // a single queue. CUDA reads this variable when it initializes, which may be inside MPI.
  if (built_gpu_kind() == DeviceKind::kCuda) setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);
  if (timeout_minutes) {
    heartbeat_->set_timeout(*timeout_minutes);
    heartbeat_->enter(Activity::kStartUp);
  }
  DeathReporter& reporter = death_reporter_.emplace(*heartbeat_, rank_from_launcher());
  const StartGuard guard(rank_from_launcher(), *heartbeat_, reporter);
  world_ = start_mpi(heartbeat_);
  reporter.set_rank(std::to_string(world_->rank()));
  if (std::unique_ptr<ControlChannel> channel = world_->open_control_channel()) {
    watchdog_.emplace(*heartbeat_, reporter, std::move(channel), world_->rank(), world_->size());
  }
}

int RankSession::finish(const Failure& own) {
  std::optional<Failure> of_job;
  const Failure of_mpi = attempt([&] {
    if (world_->final_barrier(static_cast<bool>(own))) of_job = failure_of_job(*world_, own);
  });
  std::fflush(stdout);
  if (of_job) {
    if (*of_job && world_->is_first()) print_error(of_job->message);
    return of_job->status;
  }
  const Failure failure =
      failure_of_rank(world_->rank(), serialize_failure(own ? own : of_mpi, *world_));
  if (watchdog_) watchdog_->abort_job(failure);
  print_error(failure.message);
  return failure.status;
}

void refuse_to_train_alone(const World& world) {
  if (world.size() > 1) return;
  constexpr const char* kReason = "megalith launch, mpiexec or srun did not start any other";
  if (env_int("WORLD_SIZE") > 1) refuse_to_run_alone("WORLD_SIZE", kReason);
  const bool has_launcher = detect_launch().variable != nullptr;
  if (!has_launcher && has_env("SLURM_PROCID") && env_int("SLURM_NTASKS") > 1) {
    refuse_to_run_alone("SLURM_NTASKS", kReason);
  }
}

}  // namespace megalith
