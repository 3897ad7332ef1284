#include "comm/start_guard.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "base/environment.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/machine.h"
#include "comm/failure.h"

namespace megalith {
namespace {

constexpr const char* kTimeoutVariable = "MEGALITH_START_TIMEOUT";

/// Hydra gives a job no name, but its ranks on one host all have a line to the same process.
std::string hydra_job() {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (!has_variable("PMI_FD") || getsockopt(static_cast<int>(number_in("PMI_FD")), SOL_SOCKET,
                                            SO_PEERCRED, &peer, &size) != 0) {
    return {};
  }
  return peer.pid > 0 ? std::to_string(peer.pid) : "";
}

/// What tells this job from any other on the host; empty if the innermost launcher gives nothing.
std::string job_name() {
  if (has_variable("PMIX_NAMESPACE")) {
    return fmt::format("{} {}", text_in("PMIX_NAMESPACE"), text_in("PMIX_SERVER_TMPDIR"));
  }
  if (has_variable("PALS_APID")) return std::string(text_in("PALS_APID"));
  std::string name = hydra_job();
  if (!has_variable("SLURM_STEP_ID") || (name.empty() && has_variable("PMI_RANK"))) return name;
  return fmt::format("{} {}.{}", name, text_in("SLURM_JOB_ID"), text_in("SLURM_STEP_ID"));
}

/// The claim is a name in Linux's abstract namespace of sockets, which leaves no file behind,
/// however the process ends. Nothing ever connects to it.
std::FILE* claim(std::string_view rank) {
  const std::string job = job_name();
  if (job.empty() || rank.empty()) return nullptr;
  // Launchers name jobs after process ids, and containers that share a network repeat those.
  std::error_code ignored;
  const std::string container = std::filesystem::read_symlink("/proc/self/ns/pid", ignored);
  const std::string name =
      "megalith-" + to_hex(hash_bytes(fmt::format("{} {} {}", container, job, rank)));
  sockaddr_un address{.sun_family = AF_UNIX};
  name.copy(&address.sun_path[1], name.size());
  const int number = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (number < 0) return nullptr;
  if (bind(number, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 &&
      errno == EADDRINUSE) {
    close(number);
    refuse("two processes on {} were started as rank {}; let the launcher start megalith itself",
           host_name(), rank);
  }
  return fdopen(number, "r");
}

double seconds_allowed(const Pulse& pulse) {
  if (text_in(kTimeoutVariable).empty()) return seconds_to_join(pulse);
  const int64_t seconds = number_in(kTimeoutVariable);
  if (seconds < 1 || seconds > INT32_MAX || std::to_string(seconds) != text_in(kTimeoutVariable)) {
    refuse("{} must be a number of seconds, not '{}'", kTimeoutVariable, text_in(kTimeoutVariable));
  }
  return static_cast<double>(seconds);
}

[[noreturn]] void give_up_start(Pulse& pulse) {
  pulse.dismiss_witness();
  print_error(fmt::format(
      "on {}, the ranks had not all joined after {:g} s of start-up: one was not started, was "
      "started twice, is frozen or cannot be reached. {} sets this limit",
      host_name(), seconds_allowed(pulse), kTimeoutVariable));
  _exit(1);
}

}  // namespace

double seconds_to_join(const Pulse& pulse) { return std::max(pulse.timeout_seconds(), 10.0); }

StartGuard::StartGuard(std::string_view rank, Pulse& pulse)
    : claim_(claim(rank), std::fclose),
      fuse_(seconds_allowed(pulse), [&pulse] { give_up_start(pulse); }) {}

}  // namespace megalith
