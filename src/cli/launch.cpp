// megalith launch: becomes mpiexec or srun, so that signals and the exit status are theirs. With
// --max-restarts it stays, and passes both on.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <optional>
#include <sstream>

#include "base/strings.h"
#include "cli/commands.h"
#include "cli/restarts.h"
#include "comm/launch/starter_words.h"
#include "comm/launch/supervisor.h"
#include "comm/mpi/start.h"
#include "config/options/options.h"

namespace megalith::cli {
namespace {

using Words = std::vector<std::string>;

struct LaunchFlags {
  RankWishes wishes;
  std::string launcher;
  std::string launcher_words;
  int64_t most_restarts = 0;
  bool is_dry = false;
  bool only_counts = false;
};

void add_launch_flags(Options& options, LaunchFlags& flags) {
  options.add("-n", flags.wishes.ranks, kRankCounts,
              "The ranks of the job. Default: one for each slot of the host file, or else for each "
              "GPU, or else for each task of the allocation.");
  options.alias("-np", "-n");
  options.add("--ranks-per-node", flags.wishes.ranks_per_host, kRankCounts,
              "The ranks of each host, in place of its slots or GPUs.");
  options.alias("-ppn", "--ranks-per-node");
  options.add("--hostfile", flags.wishes.host_file,
              "Lines of 'HOST slots=N', 'HOST:N' or 'HOST'. Default: the hosts of the Slurm or PBS "
              "job, or else this machine.");
  options.add("--launcher", flags.launcher,
              "srun, mpiexec, or the path of one. Default: srun in a Slurm job, or else the "
              "mpiexec of the MPI that is built in.");
  options.add("--launcher-args", flags.launcher_words,
              "More words for the launcher, separated by spaces.");
  options.add("--max-restarts", flags.most_restarts, kNotNegative,
              "Starts a failed train again from its last checkpoint, at most this often. It needs "
              "--save.");
  options.toggle("--dry-run", flags.is_dry, "Print the line for a shell, and start nothing.");
  options.toggle("--count-ranks", flags.only_counts,
                 "Print the number of ranks, and start nothing.");
}

/// Takes our own flags off the front. Each is joined to its value, which may look like a flag.
Words take_own_flags(Arguments& arguments) {
  Words own;
  while (!arguments.empty() && arguments.front().starts_with('-')) {
    std::string flag = arguments.front();
    arguments = arguments.subspan(1);
    if (flag == "--") break;
    const bool is_whole = flag == "--dry-run" || flag == "--count-ranks" || flag == "-h" ||
                          flag == "--help" || flag.find('=') != std::string::npos;
    if (!is_whole && !arguments.empty()) {
      flag += "=" + arguments.front();
      arguments = arguments.subspan(1);
    }
    own.push_back(std::move(flag));
  }
  return own;
}

/// None for a single rank on this machine.
Words words_before_program(const LaunchFlags& flags, const Allocation& allocation) {
  const bool is_plain = flags.launcher.empty() && flags.launcher_words.empty();
  if (is_plain && allocation.source == HostSource::kThisMachine && allocation.ranks() == 1)
    return {};
  const std::string library = mpi_library();
  if (library.empty()) refuse("launch needs a build with MPI; rebuild with -DMEGALITH_MPI=ON");
  const char* usual = allocation.source == HostSource::kSlurm ? "srun" : "mpiexec";
  const Starter starter = find_starter(flags.launcher.empty() ? usual : flags.launcher, library);
  Words words = starter_words(starter, allocation, library);
  std::istringstream more(flags.launcher_words);
  words.insert(words.end(), std::istream_iterator<std::string>(more), {});
  return words;
}

}  // namespace

void run_launch(Arguments arguments, World& world) {
  Options options(
      "launch",
      "Starts a command, which follows these flags, on the hosts and GPUs of the current "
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
  std::optional<Restarts> restarts;
  if (flags.most_restarts > 0 && !flags.only_counts) restarts.emplace(flags.most_restarts, command);
  flags.wishes.wants_gpus = typed_value(command, "--device") != "cpu";
  const Allocation allocation = find_allocation(flags.wishes);
  if (flags.only_counts) return fmt::print("{}\n", allocation.ranks());

  Words words = words_before_program(flags, allocation);
  words.push_back(std::filesystem::read_symlink("/proc/self/exe"));
  words.insert(words.end(), command.begin(), command.end());
  note("launch: {}", allocation.description());
  if (!flags.is_dry && restarts) std::exit(restarts->run(words));
  if (!flags.is_dry) become(std::move(words));
  std::ranges::transform(words, words.begin(), shell_quote);
  fmt::print("{}\n", fmt::join(words, " "));
}

}  // namespace megalith::cli
