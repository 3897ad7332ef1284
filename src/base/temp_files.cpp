#include "base/temp_files.h"

#include <fmt/format.h>
#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <charconv>
#include <csignal>
#include <mutex>
#include <set>
#include <thread>

namespace megalith {
namespace {

constexpr const char* kTempExtension = ".partial";

/// If the file system hangs during cleanup, SIGALRM ends the process after this long.
constexpr unsigned kCleanupTimeoutSeconds = 10;

[[noreturn]] void raise_with_default_action(int number) {
  std::signal(number, SIG_DFL);
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, number);
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
  std::raise(number);
  _exit(128 + number);  // PID 1 of a container survives the signal.
}

/// A signal handler cannot take a lock or read a folder, so it wakes a thread for the cleanup.
class TempFileList {
 public:
  TempFileList() { sem_init(&signalled_, 0, 0); }

  void add(const Path& path, const std::function<void()>& create) {
    exclusively([&] {
      if (!has_thread_) std::thread([this] { remove_all_when_signalled(); }).detach();
      has_thread_ = true;
      is_in_use_ = true;
      create();
      paths_.insert(path);
    });
  }

  void erase(const Path& path) {
    exclusively([&] {
      paths_.erase(path);
      is_in_use_ = !paths_.empty();
    });
  }

  /// Blocks forever once a signal has arrived. Ctrl-C also ends the program that feeds a pipe, and
  /// output made from truncated input must not be published.
  void exclusively(const std::function<void()>& action) {
    std::unique_lock lock(mutex_);
    if (signal_ == 0) return action();
    lock.unlock();
    while (true) pause();
  }

  void end_by(int number) {
    if (!is_in_use_) raise_with_default_action(number);
    if (signal_.exchange(number) != 0) return;
    alarm(kCleanupTimeoutSeconds);
    sem_post(&signalled_);
  }

 private:
  void remove_all_when_signalled() {
    while (sem_wait(&signalled_) != 0) {
    }
    const std::scoped_lock lock(mutex_);
    std::error_code ignored;
    for (const Path& path : paths_) std::filesystem::remove_all(path, ignored);
    raise_with_default_action(signal_);
  }

  std::mutex mutex_;
  std::set<Path> paths_;
  bool has_thread_ = false;
  std::atomic<bool> is_in_use_ = false;
  std::atomic<int> signal_ = 0;
  sem_t signalled_{};
};

/// Null unless main() installs the handlers, so a program that links the library keeps its own. It
/// is never destroyed, because its thread runs until the process ends.
std::atomic<TempFileList*> temp_files = nullptr;

}  // namespace

void remove_temp_files_on_signals() {
  temp_files = new TempFileList;
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    if (action.sa_handler != SIG_DFL) continue;
    action.sa_handler = end_by_signal;
    action.sa_flags = SA_RESTART;
    sigaction(number, &action, nullptr);
  }
}

void end_by_signal(int number) {
  TempFileList* list = temp_files;
  if (list == nullptr) raise_with_default_action(number);
  list->end_by(number);
}

Path temp_path_of(const Path& output) {
  return fmt::format("{}.{}{}", output.string(), getpid(), kTempExtension);
}

std::optional<pid_t> temp_file_owner(const Path& path) {
  const std::string number = path.stem().extension();
  if (path.extension() != kTempExtension || number.empty()) return std::nullopt;
  pid_t process = 0;
  const char* end = number.data() + number.size();
  const bool is_number = std::from_chars(number.data() + 1, end, process).ptr == end;
  return is_number && process > 0 ? std::optional(process) : std::nullopt;
}

void create_temp_file(const Path& path, const std::function<void()>& create) {
  TempFileList* list = temp_files;
  if (list == nullptr) return create();
  list->add(path, create);
}

void forget_temp_file(const Path& path) {
  if (TempFileList* list = temp_files) list->erase(path);
}

void publish_temp_files(const std::function<void()>& rename) {
  TempFileList* list = temp_files;
  if (list == nullptr) return rename();
  list->exclusively(rename);
}

void remove_stale_temp_files(const Path& output) {
  const std::string start = output.filename().string() + '.';
  std::error_code ignored;
  const Path folder = std::filesystem::absolute(output, ignored).parent_path();
  for (const Path& path : std::filesystem::directory_iterator(folder, ignored)) {
    if (!path.filename().string().starts_with(start)) continue;
    const std::optional<pid_t> owner = temp_file_owner(path);
    if (owner && kill(*owner, 0) != 0 && errno == ESRCH) std::filesystem::remove_all(path, ignored);
  }
}

}  // namespace megalith
