#include "comm/witness.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <string>
#include <tuple>

namespace megalith {
namespace {

// The words come on descriptor 1, since any above 2 may be the launcher's. The pause lets the first
// rank finish the line of its last iteration.
constexpr const char* kWitnessScript =
    R"(read -r _; { read -r message; IFS= read -r file; read -r line; } <&1; )"
    R"(printf '%s\n' "$message" >&2; )"
    R"([ -f "$file" ] && sleep 0.1 && printf '%s\n' "$line" >>"$file")";

}  // namespace

DeathReporter::DeathReporter() : words_(memfd_create("last-words", MFD_CLOEXEC)) {
  std::array<int, 2> ends{};
  if (words_ < 0 || pipe2(ends.data(), O_CLOEXEC) != 0) return;
  lifeline_ = ends[1];
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[0], STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, words_, STDOUT_FILENO);
  std::array<std::string, 3> command = {"witness", "-c", kWitnessScript};
  const std::array<char*, 4> words = {command[0].data(), command[1].data(), command[2].data()};
  // Without the launcher's variables, no tool takes it for a rank.
  const std::array<char*, 1> variables{};
  if (posix_spawn(&shell_, "/bin/sh", &actions, nullptr, words.data(), variables.data()) != 0) {
    shell_ = 0;
  }
  posix_spawn_file_actions_destroy(&actions);
  close(ends[0]);
}

DeathReporter::~DeathReporter() {
  if (shell_ > 0) {
    kill(shell_, SIGKILL);
    waitpid(shell_, nullptr, 0);
  }
  if (lifeline_ >= 0) close(lifeline_);
  if (words_ >= 0) close(words_);
}

void DeathReporter::leave(std::string_view message, const Path& file, std::string_view line) const {
  const bool fits_a_line = file.native().find('\n') == std::string::npos;
  const std::string text =
      fmt::format("{}\n{}\n{}\n", message, fits_a_line ? file.c_str() : "", line);
  std::ignore = pwrite(words_, text.data(), text.size(), 0);
}

}  // namespace megalith
