#include "base/child_process.h"

#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/files.h"

namespace megalith {
namespace {

std::vector<char*> null_terminated(std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  std::ranges::transform(texts, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

std::vector<std::string> environment_for(const SpawnOptions& options) {
  std::vector<std::string> entries;
  for (char** entry = environ; options.inherits_variables && *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (!options.variables.contains(text.substr(0, text.find('=')))) entries.push_back(text);
  }
  for (const auto& [name, value] : options.variables)
    entries.push_back(fmt::format("{}={}", name, value));
  return entries;
}

}  // namespace

pid_t spawn(std::vector<std::string> command, const SpawnOptions& options) {
  const std::string program = command[0];
  if (!options.name.empty()) command[0] = options.name;
  std::vector<std::string> environment = environment_for(options);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  const std::array streams = {options.input, options.output, options.errors};
  for (int stream = 0; stream < std::ssize(streams); ++stream) {
    if (streams.at(stream) >= 0)
      posix_spawn_file_actions_adddup2(&actions, streams.at(stream), stream);
  }
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  if (options.has_own_session) posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, program.c_str(), &actions, &attributes, null_terminated(command).data(),
                   null_terminated(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail("cannot run {}: {}", program, std::generic_category().message(error));
  return child;
}

void exec_program(std::vector<std::string> command) {
  execvp(command[0].c_str(), null_terminated(command).data());
  fail("cannot run {}: {}", command[0], system_reason());
}

ChildProcess::ChildProcess(std::vector<std::string> command, EnvironmentVariables variables) {
  // Unlike a pipe, a socket can be written without the risk of SIGPIPE.
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    fail("cannot run {}: {}", command[0], system_reason());
  socket_ = ends[0];
  try {
    process_ = spawn(std::move(command), {.input = ends[1],
                                          .output = ends[1],
                                          .variables = std::move(variables),
                                          .has_own_session = true});
  } catch (...) {
    for (const int end : ends) close(end);
    throw;
  }
  close(ends[1]);
}

ChildProcess::~ChildProcess() {
  kill();
  waitpid(process_, nullptr, 0);
  close(socket_);
}

bool ChildProcess::write(std::string_view text) const {
  while (!text.empty()) {
    const ssize_t sent = send(socket_, text.data(), text.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return false;
    if (sent > 0) text.remove_prefix(sent);
  }
  return true;
}

bool ChildProcess::read(std::span<char> bytes) const {
  while (!bytes.empty()) {
    const ssize_t size = ::read(socket_, bytes.data(), bytes.size());
    if (size == 0 || (size < 0 && errno != EINTR)) return false;
    if (size > 0) bytes = bytes.subspan(size);
  }
  return true;
}

std::optional<std::string> ChildProcess::finish(std::optional<std::chrono::seconds> timeout) const {
  using Clock = std::chrono::steady_clock;
  constexpr int kPollMilliseconds = 100;
  const Clock::time_point deadline = timeout ? Clock::now() + *timeout : Clock::time_point::max();
  shutdown(socket_, SHUT_WR);
  std::string output;
  while (Clock::now() < deadline) {
    pollfd wanted{.fd = socket_, .events = POLLIN, .revents = 0};
    if (poll(&wanted, 1, kPollMilliseconds) <= 0) continue;
    std::array<char, 4096> buffer{};
    const ssize_t size = ::read(socket_, buffer.data(), buffer.size());
    if (size <= 0) return output;
    output.append(buffer.data(), size);
  }
  return std::nullopt;
}

void ChildProcess::kill() const {
  // Only the destructor reaps the child, so its pid cannot have been reused.
  ::kill(-process_, SIGKILL);
  shutdown(socket_, SHUT_RDWR);
}

}  // namespace megalith
