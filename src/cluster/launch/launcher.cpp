#include "cluster/launch/launcher.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/child_process.h"
#include "base/environment.h"
#include "base/error.h"

namespace megalith {
namespace {

using Argv = std::vector<std::string>;

bool is_open_mpi(std::string_view library) { return library.starts_with("Open MPI"); }

/// Both output streams of `program --version`, or the shell's error if there is no such program.
std::string version_of(const std::string& program) {
  const ChildProcess child({"/bin/sh", "-c", R"(exec "$0" --version 2>&1)", program});
  return child.finish(std::chrono::minutes(1)).value_or("");
}

std::optional<LauncherKind> kind_of(const std::string& program) {
  constexpr std::array<std::pair<std::string_view, LauncherKind>, 5> kSignatures = {
      {{"Open MPI", LauncherKind::kOpenMpi},
       {"OpenRTE", LauncherKind::kOpenMpi},
       {"Intel(R) MPI", LauncherKind::kIntel},
       {"HYDRA", LauncherKind::kHydra},
       {"mpiexec version ", LauncherKind::kPals}}};
  const std::string version = version_of(program);
  for (const auto& [signature, kind] : kSignatures) {
    if (version.find(signature) != std::string::npos) return kind;
  }
  return std::nullopt;
}

void append(Argv& argv, const Argv& more) { argv.insert(argv.end(), more.begin(), more.end()); }

/// 0 for no binding.
int64_t cores_per_rank(const Allocation& allocation) {
  return allocation.is_even() ? allocation.cores / allocation.max_ranks_per_host() : 0;
}

std::string host_names(const Allocation& allocation, bool with_ranks) {
  std::string list;
  for (const auto& [name, ranks] : allocation.hosts) {
    list += with_ranks ? fmt::format(",{}:{}", name, ranks) : "," + name;
  }
  return list.substr(1);
}

/// For a launcher that takes one count for all hosts.
std::string ranks_per_host(const Allocation& allocation, const Launcher& launcher) {
  if (!allocation.is_even()) {
    refuse("{} needs the same number of ranks on every host; give --ranks-per-node",
           launcher.program);
  }
  return std::to_string(allocation.max_ranks_per_host());
}

/// PBS lists this host's GPUs by UUID, which is meaningless on another host.
bool has_host_specific_gpu_ids(const Allocation& allocation) {
  const std::string_view gpus = env_string("CUDA_VISIBLE_DEVICES");
  return allocation.hosts.size() > 1 && (gpus.starts_with("GPU-") || gpus.starts_with("MIG-"));
}

/// Open MPI passes on to other hosts only the variables that it is told to.
std::set<std::string> variables_to_pass_on(const Allocation& allocation) {
  constexpr std::array<std::string_view, 17> kPrefixes = {
      "PATH=",   "LD_LIBRARY_PATH=", "PYTHON",      "VIRTUAL_ENV=", "MEGALITH_", "CUDA_",
      "CUBLAS_", "CUDNN_",           "NCCL_",       "UCX_",         "FI_",       "OMP_",
      "HF_",     "WANDB_",           "http_proxy=", "https_proxy=", "no_proxy="};
  std::set<std::string> names;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const auto begins = [&](std::string_view prefix) { return text.starts_with(prefix); };
    if (std::ranges::any_of(kPrefixes, begins)) names.emplace(text.substr(0, text.find('=')));
  }
  if (has_host_specific_gpu_ids(allocation)) names.erase("CUDA_VISIBLE_DEVICES");
  return names;
}

Argv for_open_mpi(const Allocation& allocation) {
  Argv argv = {"--oversubscribe"};  // find_allocation() has checked the counts.
  if (geteuid() == 0) argv.emplace_back("--allow-run-as-root");
  if (allocation.source != HostSource::kThisMachine) {
    append(argv, {"--host", host_names(allocation, true)});
    for (const std::string& name : variables_to_pass_on(allocation)) append(argv, {"-x", name});
  }
  if (const int64_t cores = cores_per_rank(allocation); cores > 0) {
    append(argv, {"--use-hwthread-cpus", "--map-by",
                  fmt::format("ppr:{}:node:PE={}", allocation.max_ranks_per_host(), cores)});
  } else {
    append(argv, {"--map-by", "slot", "--bind-to", "none"});
  }
  return argv;
}

Argv for_hydra(const Allocation& allocation) {
  const int64_t cores = cores_per_rank(allocation);
  Argv argv = {"-bind-to", cores > 0 ? fmt::format("hwthread:{}", cores) : "none"};
  if (allocation.source != HostSource::kThisMachine) {
    append(argv, {"-hosts", host_names(allocation, true)});
  }
  return argv;
}

/// By default, Intel MPI binds each rank to an equal block of cores.
Argv for_intel(const Allocation& allocation, const Launcher& launcher) {
  return {"-hosts", host_names(allocation, false), "-ppn", ranks_per_host(allocation, launcher)};
}

Argv for_pals(const Allocation& allocation, const Launcher& launcher) {
  Argv argv = {"--ppn", ranks_per_host(allocation, launcher)};
  // It knows the hosts of a PBS job, whose list can exceed the length of an argument.
  if (allocation.source != HostSource::kPbs) {
    append(argv, {"--hosts", host_names(allocation, false)});
  }
  const int64_t cores = cores_per_rank(allocation);
  append(argv, cores > 0 ? Argv{"--depth", std::to_string(cores), "--cpu-bind", "depth"}
                         : Argv{"--cpu-bind", "none"});
  return argv;
}

Argv for_srun(const Allocation& allocation, std::string_view library) {
  Argv argv = {fmt::format("--nodes={}", allocation.hosts.size()),
               fmt::format("--ntasks-per-node={}", allocation.max_ranks_per_host()),
               "--kill-on-bad-exit=1"};
  if (allocation.source == HostSource::kHostFile) {
    argv.push_back("--nodelist=" + host_names(allocation, false));
  }
  // Cray's MPI uses the PMI type that its sites set as the default.
  if (!has_env("SLURM_MPI_TYPE") && library.find("CRAY") == std::string_view::npos) {
    argv.emplace_back(is_open_mpi(library) ? "--mpi=pmix" : "--mpi=pmi2");
  }
  const int64_t cores = cores_per_rank(allocation);
  if (cores > 0) argv.push_back(fmt::format("--cpus-per-task={}", cores));
  if (allocation.cores > 0 && allocation.cores < allocation.max_ranks_per_host()) {
    argv.emplace_back("--overcommit");
  }
  argv.emplace_back(cores > 0 ? "--cpu-bind=cores" : "--cpu-bind=none");
  return argv;
}

Argv placement_arguments(const Launcher& launcher, const Allocation& allocation,
                         std::string_view library) {
  switch (launcher.kind) {
    case LauncherKind::kOpenMpi:
      return for_open_mpi(allocation);
    case LauncherKind::kHydra:
      return for_hydra(allocation);
    case LauncherKind::kIntel:
      return for_intel(allocation, launcher);
    case LauncherKind::kPals:
      return for_pals(allocation, launcher);
    case LauncherKind::kSrun:
      return for_srun(allocation, library);
  }
  return {};
}

}  // namespace

Launcher find_launcher(const std::string& wanted, std::string_view library) {
  if (Path(wanted).filename() == "srun") return {wanted, LauncherKind::kSrun};
  std::vector<std::string> programs = {wanted};
  if (wanted == "mpiexec") {
    // Debian installs several side by side, and gives the plain name to one of them.
    programs.insert(programs.end(), {"mpiexec.openmpi", "mpiexec.hydra", "mpirun"});
  }
  for (const std::string& program : programs) {
    // All other libraries derive from MPICH, and their launchers speak its protocol.
    const std::optional<LauncherKind> kind = kind_of(program);
    if (kind && (kind == LauncherKind::kOpenMpi) == is_open_mpi(library)) return {program, *kind};
  }
  refuse(
      "this build uses {}, and {} is missing or is not that library's launcher; load its module, "
      "or name its mpiexec with --launcher",
      library, wanted);
}

Argv launcher_command(const Launcher& launcher, const Allocation& allocation,
                      std::string_view library) {
  Argv argv;
  if (has_host_specific_gpu_ids(allocation)) argv = {"env", "-u", "CUDA_VISIBLE_DEVICES"};
  append(argv, {launcher.program, "-n", std::to_string(allocation.ranks())});
  append(argv, placement_arguments(launcher, allocation, library));
  return argv;
}

}  // namespace megalith
