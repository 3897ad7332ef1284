#include "cluster/death_reporter.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <tuple>

#include "base/child_process.h"
#include "base/machine.h"
#include "comm/failure.h"

namespace megalith {
namespace {

// The message file has three lines: the error, the failure log's path, and the line to append to
// it. It is on descriptor 1, since any above 2 may be the launcher's. The sleep lets rank 0 finish
// logging its last iteration.
constexpr const char* kReporterScript =
    R"(read -r _; { read -r message; IFS= read -r file; read -r line; } <&1; )"
    R"(printf '%s\n' "$message" >&2; )"
    R"([ -f "$file" ] && sleep 0.1 && printf '%s\n' "$line" >>"$file")";

}  // namespace

DeathReporter::DeathReporter(Heartbeat& heartbeat, std::string_view rank)
    : heartbeat_(heartbeat), message_file_(memfd_create("death-report", MFD_CLOEXEC)) {
  std::array<int, 2> ends{};
  if (message_file_ < 0 || pipe2(ends.data(), O_CLOEXEC) != 0) return;
  pipe_ = ends[1];
  set_rank(rank);
  heartbeat.set_observer([this] { update_message(); });
  attempt([&] {
    // Without the launcher's variables, no tool mistakes the shell for a rank.
    shell_ = spawn({"/bin/sh", "-c", kReporterScript}, {.input = ends[0],
                                                        .output = message_file_,
                                                        .name = "death-reporter",
                                                        .inherits_variables = false});
  });
  close(ends[0]);
}

DeathReporter::~DeathReporter() {
  heartbeat_.set_observer({});
  dismiss();
  if (pipe_ >= 0) close(pipe_);
  if (message_file_ >= 0) close(message_file_);
}

void DeathReporter::set_rank(std::string_view rank) {
  rank_and_host_ = fmt::format("rank {} on {}", rank, host_name());
  update_message();
}

void DeathReporter::dismiss() {
  std::call_once(dismissed_, [this] {
    if (shell_ == 0) return;
    kill(shell_, SIGKILL);
    waitpid(shell_, nullptr, 0);
  });
}

void DeathReporter::update_message() const {
  const RankState state = heartbeat_.state();
  const auto& [file, line] = state.failure_log;
  const std::string reason =
      with_activity(rank_and_host_ + " was killed or crashed", state.during());
  const bool has_log = !file.empty() && file.native().find('\n') == std::string::npos;
  const std::string text =
      fmt::format("{}\n{}\n{}\n", error_line(reason), has_log ? file.c_str() : "",
                  has_log ? line(state.iteration, reason) : "");
  std::ignore = pwrite(message_file_, text.data(), text.size(), 0);
}

}  // namespace megalith
