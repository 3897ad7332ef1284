#include "comm/launch/starter.h"

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "base/strings.h"

namespace megalith {
namespace {

/// The beginning of it; the shell's complaint if there is no such program.
std::string version_of(const std::string& program) {
  const std::string line = shell_quote(program) + " --version </dev/null 2>&1";
  // NOLINTNEXTLINE(bugprone-command-processor): the one word that is not ours is quoted.
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> pipe(popen(line.c_str(), "re"), pclose);
  if (!pipe) fail("cannot run {}: {}", program, system_reason());
  std::array<char, 1024> text{};
  return {text.data(), std::fread(text.data(), 1, text.size(), pipe.get())};
}

std::optional<StarterKind> kind_of(const std::string& program) {
  constexpr std::array<std::pair<std::string_view, StarterKind>, 5> kMarks = {
      {{"Open MPI", StarterKind::kOpenMpi},
       {"OpenRTE", StarterKind::kOpenMpi},
       {"Intel(R) MPI", StarterKind::kIntel},
       {"HYDRA", StarterKind::kHydra},
       {"mpiexec version ", StarterKind::kPals}}};
  const std::string version = version_of(program);
  for (const auto& [mark, kind] : kMarks) {
    if (version.find(mark) != std::string::npos) return kind;
  }
  return std::nullopt;
}

}  // namespace

bool is_open_mpi(std::string_view library) { return library.starts_with("Open MPI"); }

Starter find_starter(const std::string& wanted, std::string_view library) {
  if (Path(wanted).filename() == "srun") return {wanted, StarterKind::kSrun};
  std::vector<std::string> programs = {wanted};
  if (wanted == "mpiexec") {
    // Debian installs several side by side, and gives the plain name to one of them.
    programs.insert(programs.end(), {"mpiexec.openmpi", "mpiexec.hydra", "mpirun"});
  }
  for (const std::string& program : programs) {
    // All the other libraries stem from MPICH, and their launchers speak its protocol.
    const std::optional<StarterKind> kind = kind_of(program);
    if (kind && (kind == StarterKind::kOpenMpi) == is_open_mpi(library)) return {program, *kind};
  }
  refuse(
      "this build uses {}, and {} is missing or is not that library's launcher; load its module, "
      "or name its mpiexec with --launcher",
      library, wanted);
}

}  // namespace megalith
