// megalith launch: execs mpiexec or srun, which then gets the signals and sets the exit status.
// With --max-restarts it stays as the launcher's parent, and forwards both.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <strings.h>

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <optional>
#include <sstream>

#include "base/child_process.h"
#include "base/installation.h"
#include "base/strings.h"
#include "cli/commands.h"
#include "cli/restart_policy.h"
#include "cluster/launch/restarts.h"
#include "comm/failure.h"
#include "comm/transport.h"
#include "config/options/options.h"
#include "device/gpu/backend.h"

namespace megalith::cli {
namespace {

struct LaunchFlags {
  RankRequest request;
  std::string launcher;
  std::string launcher_args;
  RestartFlags restarts;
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
  options.add("--max-restarts", flags.restarts.max_restarts, kNotNegative,
              "Restarts a failed train from its last checkpoint, at most this many times. It needs "
              "--save.");
  options.add(
      "--spare-nodes", flags.request.spare_hosts, kNotNegative,
      "Starts no ranks on this many hosts, so that a restart can use them in place of hosts "
      "that it has lost.");
  options.add("--min-ranks", flags.restarts.min_ranks, kRankCounts,
              "Without a spare, a restart that has lost hosts may use as few ranks as this. "
              "Default: 1 with train's --reproducible-sums, and otherwise all of them.");
  options.toggle("--dry-run", flags.is_dry_run, "Prints the command line, and starts nothing.");
  options.toggle("--count-ranks", flags.only_counts,
                 "Prints the number of ranks, and starts nothing.");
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

/// Expands each @file that is a regular one, since reading a pipe would empty it. The command
/// itself reports those that are wrong.
std::vector<std::string> with_flag_files(Arguments command) {
  std::vector<std::string> words(command.begin(), command.end());
  for (int64_t at = 0, files = 0; at < std::ssize(words) && files < kMaxFlagFiles; ++at) {
    if (!words[at].starts_with('@') || std::ssize(words) > kMaxArguments) continue;
    attempt([&] {
      const Path file = words[at].substr(1);
      if (!std::filesystem::is_regular_file(file)) return;
      ++files;
      const std::vector<std::string> inner = read_flag_file(file);
      words.insert(words.begin() + at + 1, inner.begin(), inner.end());
    });
  }
  return words;
}

/// The kind of device that is counted to find the default number of ranks.
DeviceKind device_of(Arguments command) {
  const std::optional<std::string> word = typed_value(with_flag_files(command), "--device");
  for (const DeviceKind kind : {DeviceKind::kCpu, DeviceKind::kCuda, DeviceKind::kXpu}) {
    if (word && strcasecmp(word->c_str(), std::string(name_of(kind)).c_str()) == 0) return kind;
  }
  return built_gpu_kind().value_or(DeviceKind::kCuda);
}

Launcher choose_launcher(const LaunchFlags& flags, const Allocation& allocation) {
  const bool is_plain = flags.launcher.empty() && flags.launcher_args.empty();
  if (is_plain && allocation.source == HostSource::kThisMachine && allocation.ranks() == 1)
    return {};
  const std::string library = mpi_library();
  if (library.empty()) refuse("launch needs MPI, but {}", why_there_is_no_mpi());
  const char* by_default = allocation.source == HostSource::kSlurm ? "srun" : "mpiexec";
  Launcher launcher = find_launcher(flags.launcher.empty() ? by_default : flags.launcher, library);
  std::istringstream more(flags.launcher_args);
  launcher.arguments.assign(std::istream_iterator<std::string>(more), {});
  return launcher;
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
  flags.request.device = device_of(command);
  const Allocation allocation = find_allocation(flags.request);
  if (flags.only_counts) return fmt::print("{}\n", allocation.ranks());
  std::optional<RestartPolicy> restarts;
  if (flags.restarts.max_restarts > 0) {
    restarts = restart_policy(flags.restarts, command, allocation.ranks());
  } else {
    options.report_ignored({"--min-ranks"}, "without --max-restarts");
    if (flags.request.spare_hosts > 0)
      note("warning: without --max-restarts, the hosts of --spare-nodes stay idle");
  }

  const Launcher launcher = choose_launcher(flags, allocation);
  std::vector<std::string> argv = {std::filesystem::read_symlink("/proc/self/exe")};
  argv.insert(argv.end(), command.begin(), command.end());
  note("launch: {}", allocation.description());
  if (!flags.is_dry_run && restarts)
    std::exit(run_with_restarts(launcher, allocation, argv, *restarts));
  argv = launcher_command(launcher, allocation, argv);
  if (!flags.is_dry_run) exec_program(std::move(argv));
  std::ranges::transform(argv, argv.begin(), shell_quote);
  fmt::print("{}\n", fmt::join(argv, " "));
}

}  // namespace megalith::cli
