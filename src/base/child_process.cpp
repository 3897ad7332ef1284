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

#include "base/error.h"
#include "base/files.h"

namespace megalith {
namespace {

std::vector<char*> null_terminated(std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  std::ranges::transform(texts, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

std::vector<std::string> environment_with(const ChildProcess::Variables& changes) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (!changes.contains(text.substr(0, text.find('=')))) entries.push_back(text);
  }
  for (const auto& [name, value] : changes) entries.push_back(fmt::format("{}={}", name, value));
  return entries;
}

/// Returns an errno.
int spawn(pid_t& process, std::vector<std::string>& command, std::vector<std::string> environment,
          int socket) {
  const std::vector<char*> words = null_terminated(command);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, socket, STDOUT_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
  const int error = posix_spawnp(&process, words[0], &actions, &attributes, words.data(),
                                 null_terminated(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

}  // namespace

ChildProcess::ChildProcess(std::vector<std::string> command, const Variables& variables) {
  // Unlike a pipe, a socket can be written without the risk of SIGPIPE.
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    fail("cannot run {}: {}", command[0], system_reason());
  socket_ = ends[0];
  const int error = spawn(process_, command, environment_with(variables), ends[1]);
  close(ends[1]);
  if (error == 0) return;
  close(socket_);
  errno = error;
  fail("cannot run {}: {}", command[0], system_reason());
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

std::optional<std::string> ChildProcess::finish(
    std::optional<std::chrono::seconds> patience) const {
  using Clock = std::chrono::steady_clock;
  constexpr int kMillisecondsPerLook = 100;
  const Clock::time_point deadline = patience ? Clock::now() + *patience : Clock::time_point::max();
  shutdown(socket_, SHUT_WR);
  std::string output;
  while (Clock::now() < deadline) {
    pollfd wanted{.fd = socket_, .events = POLLIN, .revents = 0};
    if (poll(&wanted, 1, kMillisecondsPerLook) <= 0) continue;
    std::array<char, 4096> piece{};
    const ssize_t size = read(socket_, piece.data(), piece.size());
    if (size <= 0) return output;
    output.append(piece.data(), size);
  }
  return std::nullopt;
}

void ChildProcess::kill() const {
  // Only the destructor reaps the child, so its number cannot have gone to another process.
  ::kill(-process_, SIGKILL);
  shutdown(socket_, SHUT_RDWR);
}

}  // namespace megalith
