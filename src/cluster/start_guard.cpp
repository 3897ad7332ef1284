#include "cluster/start_guard.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "base/environment.h"
#include "base/error.h"
#include "base/files.h"
#include "base/hash.h"
#include "base/machine.h"
#include "comm/failure.h"

namespace megalith {
namespace {

constexpr const char* kTimeoutVariable = "MEGALITH_START_TIMEOUT";

/// Hydra gives a job no name, but its ranks on one host all have a socket to the same proxy.
std::string hydra_job() {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (!has_env("PMI_FD") ||
      getsockopt(static_cast<int>(env_int("PMI_FD")), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
    return {};
  }
  return peer.pid > 0 ? std::to_string(peer.pid) : "";
}

/// Identifies this job on the host; empty if the innermost launcher provides no identifier.
std::string job_name() {
  if (has_env("PMIX_NAMESPACE")) {
    return fmt::format("{} {}", env_string("PMIX_NAMESPACE"), env_string("PMIX_SERVER_TMPDIR"));
  }
  if (has_env("PALS_APID")) return std::string(env_string("PALS_APID"));
  std::string name = hydra_job();
  const bool is_unnamed_pmi_job = name.empty() && (has_env("PMI_RANK") || has_env("PMI_ID"));
  if (!has_env("SLURM_STEP_ID") || is_unnamed_pmi_job) return name;
  return fmt::format("{} {}.{}", name, env_string("SLURM_JOB_ID"), env_string("SLURM_STEP_ID"));
}

/// An empty file that no other user can open or lock. Null if its paths are taken: the check is
/// then skipped, so that another user cannot make the start fail.
std::FILE* open_lock_file() {
  for (const Path folder : {env_string("XDG_RUNTIME_DIR"), std::string_view("/tmp")}) {
    if (!folder.is_absolute()) continue;
    const Path path = folder / fmt::format("megalith-{}-ranks.lock", geteuid());
    const int number = open(path.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC,
                            S_IRUSR | S_IWUSR);
    if (number < 0) continue;
    struct stat status{};
    if (fstat(number, &status) == 0 && S_ISREG(status.st_mode) && status.st_uid == geteuid() &&
        (status.st_mode & (S_IRWXG | S_IRWXO)) == 0) {
      return fdopen(number, "r+");
    }
    close(number);
  }
  return nullptr;
}

/// Locks one byte of that file. The kernel releases the lock however the process ends.
std::FILE* lock_rank(std::string_view rank) {
  const std::string job = job_name();
  if (job.empty() || rank.empty()) return nullptr;
  std::FILE* file = open_lock_file();
  if (file == nullptr) return nullptr;
  // Launchers name jobs after process ids, which repeat across hosts and containers.
  std::error_code ignored;
  const std::string container = std::filesystem::read_symlink("/proc/self/ns/pid", ignored);
  const uint64_t hash = hash_bytes(fmt::format("{} {} {} {}", host_name(), container, job, rank));
  struct flock byte{};
  byte.l_type = F_WRLCK;
  byte.l_start = static_cast<off_t>(hash >> 2);
  byte.l_len = 1;
  if (fcntl(fileno(file), F_OFD_SETLK, &byte) == 0 || errno != EAGAIN) return file;
  std::fclose(file);
  refuse("two processes on {} were started as rank {}; let the launcher start megalith itself",
         host_name(), rank);
}

double start_timeout(const Heartbeat& heartbeat) {
  if (env_string(kTimeoutVariable).empty()) return mpi_init_timeout(heartbeat);
  const int64_t seconds = env_int(kTimeoutVariable);
  if (seconds < 1 || seconds > INT32_MAX ||
      std::to_string(seconds) != env_string(kTimeoutVariable)) {
    refuse("{} must be a number of seconds, not '{}'", kTimeoutVariable,
           env_string(kTimeoutVariable));
  }
  return static_cast<double>(seconds);
}

[[noreturn]] void exit_on_start_timeout(const Heartbeat& heartbeat, DeathReporter& reporter) {
  reporter.dismiss();
  print_error(fmt::format(
      "on {}, the ranks had not all joined after {:g} s of start-up: one was not started, was "
      "started twice, is frozen or cannot be reached. {} sets this limit",
      host_name(), start_timeout(heartbeat), kTimeoutVariable));
  _exit(1);
}

}  // namespace

double mpi_init_timeout(const Heartbeat& heartbeat) {
  return std::max(heartbeat.timeout_seconds(), 10.0);
}

StartGuard::StartGuard(std::string_view rank, const Heartbeat& heartbeat, DeathReporter& reporter)
    : rank_lock_(lock_rank(rank), std::fclose),
      deadline_(start_timeout(heartbeat), [&] { exit_on_start_timeout(heartbeat, reporter); }) {}

}  // namespace megalith
