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

/// Returns an errno.
int spawn(pid_t& process, std::vector<std::string>& command, int socket) {
  std::vector<char*> words(command.size() + 1);
  std::ranges::transform(command, words.begin(), [](std::string& word) { return word.data(); });
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, socket, STDOUT_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
  const int error = posix_spawnp(&process, words[0], &actions, &attributes, words.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

}  // namespace

ChildProcess::ChildProcess(std::vector<std::string> command) {
  // Unlike a pipe, a socket can be written without the risk of SIGPIPE.
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    fail("cannot run {}: {}", command[0], system_reason());
  socket_ = ends[0];
  const int error = spawn(process_, command, ends[1]);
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
