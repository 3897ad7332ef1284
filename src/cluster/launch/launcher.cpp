#include "cluster/launch/launcher.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <set>

#include "base/child_process.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/machine.h"
#include "cluster/launch/core_blocks.h"
#include "cluster/local_rank.h"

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

int64_t cores_per_rank(const Allocation& allocation) {
  return allocation.is_even() ? allocation.cores / allocation.max_ranks_per_host() : 0;
}

/// 0 for no binding. Blocks in rank order may be far from the ranks' GPUs.
int64_t cores_to_bind(const Allocation& allocation) {
  return allocation.gpus > 0 ? 0 : cores_per_rank(allocation);
}

/// How a launcher takes its hosts. An entry is a format for the name and the number of ranks.
struct HostSyntax {
  const char* list_flag;
  const char* list_entry;
  const char* file_flag;
  const char* file_entry;
};

Argv host_arguments(const Allocation& allocation, const HostSyntax& syntax) {
  // Linux allows an argument 128 KiB, and launchers put the list into longer ones.
  constexpr int64_t kMaxListLength = 32 * kKiB;
  const auto joined = [&](const char* entry, const char* separator) {
    Argv entries;
    for (const auto& [name, ranks] : allocation.hosts)
      entries.push_back(fmt::format(fmt::runtime(entry), name, ranks));
    return fmt::to_string(fmt::join(entries, separator));
  };
  const std::string list = joined(syntax.list_entry, ",");
  if (std::ssize(list) <= kMaxListLength) return {syntax.list_flag, list};
  const Path folder = env_string("TMPDIR").empty() ? "/tmp" : env_string("TMPDIR");
  std::string path = std::filesystem::absolute(folder / "megalith-hosts-XXXXXX");
  const int file = mkstemp(path.data());
  if (file < 0) fail("cannot write a host file in {}: {}", folder.string(), system_reason());
  close(file);
  write_file(path, joined(syntax.file_entry, "\n") + "\n");
  return {syntax.file_flag, path};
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

/// Variables that would keep a rank from seeing all the GPUs that the job has on its host.
std::set<std::string> variables_to_drop(const Launcher& launcher, const Allocation& allocation) {
  std::set<std::string> names;
  if (has_host_specific_gpu_ids(allocation)) names.emplace("CUDA_VISIBLE_DEVICES");
  // srun inherits sbatch's requests. --gpu-bind=none would override the binding, but Slurm 22.05
  // then unsets CUDA_VISIBLE_DEVICES, and the ranks could take the GPUs of other jobs.
  for (const char* name : {"SLURM_GPUS", "SLURM_GPUS_PER_TASK", "SLURM_NTASKS_PER_GPU",
                           "SLURM_TRES_PER_TASK", "SLURM_GPU_BIND", "SLURM_TRES_BIND"}) {
    if (launcher.kind == LauncherKind::kSrun && allocation.slurm_gpus > 0 && has_env(name))
      names.emplace(name);
  }
  return names;
}

/// Open MPI passes on to other hosts only the variables that it is told to.
std::set<std::string> variables_to_pass_on(const Allocation& allocation) {
  constexpr std::array<std::string_view, 22> kPrefixes = {"PATH=",        "LD_LIBRARY_PATH=",
                                                          "PYTHON",       "VIRTUAL_ENV=",
                                                          "MEGALITH_",    "CUDA_",
                                                          "CUBLAS_",      "CUDNN_",
                                                          "NCCL_",        "CCL_",
                                                          "ZE_",          "ZES_",
                                                          "ONEAPI_",      "SYCL_",
                                                          "UCX_",         "FI_",
                                                          "OMP_",         "HF_",
                                                          "WANDB_",       "http_proxy=",
                                                          "https_proxy=", "no_proxy="};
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
    append(argv, host_arguments(allocation, {"--host", "{}:{}", "--hostfile", "{} slots={}"}));
    for (const std::string& name : variables_to_pass_on(allocation)) append(argv, {"-x", name});
  }
  if (const int64_t cores = cores_to_bind(allocation); cores > 0) {
    append(argv, {"--use-hwthread-cpus", "--map-by",
                  fmt::format("ppr:{}:node:PE={}", allocation.max_ranks_per_host(), cores)});
  } else {
    append(argv, {"--map-by", "slot", "--bind-to", "none"});
  }
  return argv;
}

Argv for_hydra(const Allocation& allocation) {
  const int64_t cores = cores_to_bind(allocation);
  Argv argv = {"-bind-to", cores > 0 ? fmt::format("hwthread:{}", cores) : "none"};
  if (allocation.source != HostSource::kThisMachine) {
    append(argv, host_arguments(allocation, {"-hosts", "{}:{}", "-f", "{}:{}"}));
  }
  return argv;
}

/// By default, Intel MPI binds each rank to an equal block of cores.
Argv for_intel(const Allocation& allocation, const Launcher& launcher) {
  Argv argv = host_arguments(allocation, {"-hosts", "{}", "-f", "{}"});
  append(argv, {"-ppn", ranks_per_host(allocation, launcher)});
  return argv;
}

/// On Aurora: "list:1-8:9-16:17-24:25-32:33-40:41-48:53-60:...". Empty if the cores are unknown.
std::string binding_near_tiles(const Allocation& allocation) {
  if (allocation.tiles.empty() || allocation.cores == 0) return "";
  std::vector<std::string> gpus(allocation.max_ranks_per_host());
  for (size_t rank = 0; rank < gpus.size(); ++rank)
    gpus[rank] = allocation.tiles[rank % allocation.tiles.size()];
  std::string list;
  for (const std::vector<int>& block : core_blocks("/", gpus, allowed_cores()))
    list += ":" + core_ranges(block);
  return list.empty() ? "" : "list" + list;
}

Argv for_pals(const Allocation& allocation, const Launcher& launcher) {
  Argv argv = {"--ppn", ranks_per_host(allocation, launcher)};
  if (allocation.source != HostSource::kPbs || allocation.skips_hosts)
    append(argv, host_arguments(allocation, {"--hosts", "{}", "--hostfile", "{}"}));
  if (const int64_t cores = cores_to_bind(allocation); cores > 0) {
    append(argv, {"--depth", std::to_string(cores), "--cpu-bind", "depth"});
  } else {
    const std::string list = binding_near_tiles(allocation);
    append(argv, {"--cpu-bind", list.empty() ? "none" : list});
  }
  return argv;
}

Argv for_srun(const Allocation& allocation, const Launcher& launcher) {
  const int64_t per_host = allocation.max_ranks_per_host();
  // Unless the hosts are full, srun ignores --ntasks-per-node and spreads the ranks evenly.
  const bool are_full = allocation.ranks() == per_host * std::ssize(allocation.hosts);
  Argv argv = {
      fmt::format("--nodes={}", allocation.hosts.size()),
      fmt::format("{}={}", are_full ? "--ntasks-per-node" : "--distribution=plane", per_host),
      "--kill-on-bad-exit=1"};
  // A step that has lost a host never ends, and keeps its cores and GPUs on the other hosts.
  if (allocation.skips_hosts) argv.emplace_back("--overlap");
  if (allocation.source == HostSource::kHostFile || allocation.skips_hosts) {
    const Argv hosts = host_arguments(allocation, {"--nodelist", "{}", "--nodelist", "{}"});
    argv.push_back(hosts[0] + "=" + hosts[1]);
  }
  // After sbatch --export=NONE, the ranks would not get the modules that the script has loaded.
  argv.emplace_back("--export=ALL");
  const bool counts_gpus_otherwise =
      has_env("SLURM_GPUS") || has_env("SLURM_GPUS_PER_TASK") || has_env("SLURM_NTASKS_PER_GPU");
  if (allocation.slurm_gpus > 0 && counts_gpus_otherwise)
    argv.push_back(fmt::format("--gpus-per-node={}", allocation.slurm_gpus));
  // Cray's MPI uses the PMI type that its sites set as the default.
  if (!has_env("SLURM_MPI_TYPE") && launcher.library.find("CRAY") == std::string::npos) {
    argv.emplace_back(is_open_mpi(launcher.library) ? "--mpi=pmix" : "--mpi=pmi2");
  }
  if (const int64_t cores = cores_per_rank(allocation); cores > 0)
    argv.push_back(fmt::format("--cpus-per-task={}", cores));
  if (allocation.cores > 0 && allocation.cores < per_host) argv.emplace_back("--overcommit");
  argv.emplace_back(cores_to_bind(allocation) > 0 ? "--cpu-bind=cores" : "--cpu-bind=none");
  return argv;
}

Argv placement_arguments(const Launcher& launcher, const Allocation& allocation) {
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
      return for_srun(allocation, launcher);
  }
  return {};
}

}  // namespace

Launcher find_launcher(const std::string& wanted, const std::string& library) {
  if (Path(wanted).filename() == "srun") return {wanted, LauncherKind::kSrun, library};
  std::vector<std::string> programs = {wanted};
  if (wanted == "mpiexec") {
    // Debian installs several side by side, and gives the plain name to one of them.
    programs.insert(programs.end(), {"mpiexec.openmpi", "mpiexec.hydra", "mpirun"});
  }
  for (const std::string& program : programs) {
    // All other libraries derive from MPICH, and their launchers speak its protocol.
    const std::optional<LauncherKind> kind = kind_of(program);
    if (kind && (kind == LauncherKind::kOpenMpi) == is_open_mpi(library))
      return {program, *kind, library};
  }
  refuse(
      "this build uses {}, and {} is missing or is not that library's launcher; load its module, "
      "or name its mpiexec with --launcher",
      library, wanted);
}

Argv launcher_command(const Launcher& launcher, const Allocation& allocation,
                      std::span<const std::string> command) {
  Argv argv;
  if (!launcher.program.empty()) {
    for (const std::string& name : variables_to_drop(launcher, allocation))
      append(argv, argv.empty() ? Argv{"env", "-u", name} : Argv{"-u", name});
    append(argv, {launcher.program, "-n", std::to_string(allocation.ranks())});
    append(argv, placement_arguments(launcher, allocation));
    append(argv, launcher.arguments);
  }
  argv.insert(argv.end(), command.begin(), command.end());
  return argv;
}

Argv probe_command(const Launcher& launcher, const Allocation& allocation,
                   std::span<const std::string> hosts, const std::string& program) {
  Allocation probed{
      .source = allocation.source, .skips_hosts = true, .slurm_gpus = allocation.slurm_gpus};
  for (const std::string& host : hosts) probed.hosts.push_back({host, 1});
  return launcher_command(launcher, probed, Argv{"/bin/sh", "-c", R"(test -x "$0")", program});
}

}  // namespace megalith
