// megalith launch: execs mpiexec or srun, which then gets the signals and sets the exit status.
// With --max-restarts it stays as the launcher's parent, and forwards both.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <optional>
#include <sstream>

#include "base/child_process.h"
#include "base/strings.h"
#include "checkpoint/save_folder.h"
#include "cli/commands.h"
#include "cluster/launch/launcher.h"
#include "comm/failure.h"
#include "comm/transport.h"
#include "config/flags/train.h"
#include "config/options/options.h"

namespace megalith::cli {
namespace {

struct LaunchFlags {
  RankRequest request;
  std::string launcher;
  std::string launcher_args;
  int64_t max_restarts = 0;
  bool is_dry_run = false;
  bool only_counts = false;
};

void add_launch_flags(Options& options, LaunchFlags& flags) {
  options.add("-n", flags.request.ranks, kRankCounts,
              "The number of ranks. Default: one for each slot of the host file, or else for each "
              "GPU, or else for each task of the allocation.");
  options.alias("-np", "-n");
  options.add("--ranks-per-node", flags.request.ranks_per_host, kRankCounts,
              "The number of ranks on each host, instead of one per slot or GPU.");
  options.alias("-ppn", "--ranks-per-node");
  options.add("--hostfile", flags.request.host_file,
              "Lines of 'HOST slots=N', 'HOST:N' or 'HOST'. Default: the hosts of the Slurm or PBS "
              "job, or else this machine.");
  options.add("--launcher", flags.launcher,
              "srun, mpiexec, or the path of one. Default: srun in a Slurm job, or else the "
              "mpiexec of the MPI that is built in.");
  options.add("--launcher-args", flags.launcher_args,
              "Extra arguments for the launcher, separated by spaces.");
  options.add("--max-restarts", flags.max_restarts, kNotNegative,
              "Restart a failed train from its last checkpoint, at most this many times. It needs "
              "--save.");
  options.toggle("--dry-run", flags.is_dry_run, "Print the command line, and start nothing.");
  options.toggle("--count-ranks", flags.only_counts,
                 "Print the number of ranks, and start nothing.");
}

/// Removes launch's own flags from the front. Each is joined to its value, which may look like a
/// flag.
std::vector<std::string> take_own_flags(Arguments& arguments) {
  std::vector<std::string> own;
  while (!arguments.empty() && arguments.front().starts_with('-')) {
    std::string flag = arguments.front();
    arguments = arguments.subspan(1);
    if (flag == "--") break;
    const bool needs_no_value = flag == "--dry-run" || flag == "--count-ranks" || flag == "-h" ||
                                flag == "--help" || flag.find('=') != std::string::npos;
    if (!needs_no_value && !arguments.empty()) {
      flag += "=" + arguments.front();
      arguments = arguments.subspan(1);
    }
    own.push_back(std::move(flag));
  }
  return own;
}

/// Empty for a single rank on this machine.
std::vector<std::string> launcher_prefix(const LaunchFlags& flags, const Allocation& allocation) {
  const bool is_plain = flags.launcher.empty() && flags.launcher_args.empty();
  if (is_plain && allocation.source == HostSource::kThisMachine && allocation.ranks() == 1)
    return {};
  const std::string library = mpi_library();
  if (library.empty()) refuse("launch needs a build with MPI; rebuild with -DMEGALITH_MPI=ON");
  const char* by_default = allocation.source == HostSource::kSlurm ? "srun" : "mpiexec";
  const Launcher launcher =
      find_launcher(flags.launcher.empty() ? by_default : flags.launcher, library);
  std::vector<std::string> argv = launcher_command(launcher, allocation, library);
  std::istringstream more(flags.launcher_args);
  argv.insert(argv.end(), std::istream_iterator<std::string>(more), {});
  return argv;
}

std::optional<std::filesystem::file_time_type> last_save_time(const Path& save_folder) {
  std::optional<std::filesystem::file_time_type> time;
  // The job itself reports, or recovers from, any problem with the folder.
  attempt([&] {
    if (const std::optional<Path> checkpoint = find_checkpoint(save_folder)) {
      time = std::filesystem::last_write_time(*checkpoint / kManifestFile);
    }
  });
  return time;
}

/// Refuses a command that could not resume from its checkpoints.
RestartPolicy restart_policy(int64_t max_restarts, Arguments command) {
  if (command.front() != "train") refuse("--max-restarts is for train, not {}", command.front());
  Options options("train", "Pre-trains a model, or continues one.", "megalith train --help");
  TrainFlags flags;
  add_train_flags(options, flags);
  options.parse(command.subspan(1));
  if (flags.origin.save.empty())
    refuse("--max-restarts needs --save, so that there are checkpoints to resume from");
  if (!flags.run.loop.saves_optimizer) {
    refuse(
        "--max-restarts cannot resume from checkpoints saved with --no-save-optim; drop one flag");
  }
  return {max_restarts, flags.run.loop.exit_minutes,
          [folder = flags.origin.save] { return last_save_time(folder); }};
}

}  // namespace

void run_launch(Arguments arguments, World& world) {
  Options options("launch",
                  "Runs the command that follows these flags on the hosts and GPUs of the current "
                  "Slurm or PBS allocation, a host file, or this machine.",
                  "megalith launch -n 8 train --num-layers 32 ...");
  LaunchFlags flags;
  add_launch_flags(options, flags);
  Arguments command = arguments;
  options.parse(take_own_flags(command));
  if (world.size() > 1) refuse("launch starts the ranks itself; run it without mpiexec or srun");
  if (command.empty()) refuse("launch needs a command, as in: megalith launch -n 8 train ...");
  if (std::ranges::count(command, ":") > 0) {
    refuse("mpiexec starts another program at a lone ':'; join it to its flag, as in --flag=:");
  }
  std::optional<RestartPolicy> restarts;
  if (flags.max_restarts > 0 && !flags.only_counts)
    restarts = restart_policy(flags.max_restarts, command);
  flags.request.uses_gpus = typed_value(command, "--device") != "cpu";
  const Allocation allocation = find_allocation(flags.request);
  if (flags.only_counts) return fmt::print("{}\n", allocation.ranks());

  std::vector<std::string> argv = launcher_prefix(flags, allocation);
  argv.push_back(std::filesystem::read_symlink("/proc/self/exe"));
  argv.insert(argv.end(), command.begin(), command.end());
  note("launch: {}", allocation.description());
  if (!flags.is_dry_run && restarts) std::exit(run_with_restarts(argv, *restarts));
  if (!flags.is_dry_run) exec_program(std::move(argv));
  std::ranges::transform(argv, argv.begin(), shell_quote);
  fmt::print("{}\n", fmt::join(argv, " "));
}

}  // namespace megalith::cli
