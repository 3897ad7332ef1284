// Outputs are written to temporary files and folders, then renamed. The process keeps a list of
// these, so that it can remove them when a signal ends it.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <optional>
#include <system_error>
#include <utility>

#include "base/files.h"

namespace megalith {

/// Makes SIGINT, SIGTERM and SIGHUP call end_by_signal(), unless they are ignored. It is for a
/// program's main(), and a command may replace these handlers with its own.
void remove_temp_files_on_signals();

/// Removes the temporary files, then ends the process with the signal's default action. It is
/// async-signal-safe, and may return before the process has ended.
void end_by_signal(int number);

/// "`output`.PID.partial".
Path temp_path_of(const Path& output);

/// The PID in such a name; nothing for any other name.
std::optional<pid_t> temp_file_owner(const Path& path);

/// Calls `create`, and registers `path` for removal unless that throws.
void create_temp_file(const Path& path, const std::function<void()>& create);

/// Unregisters a path that has been renamed or removed.
void forget_temp_file(const Path& path);

/// Runs `rename`, which turns temporary files into outputs. A signal is handled before or after it,
/// so a half-removed folder never becomes an output.
void publish_temp_files(const std::function<void()>& rename);

/// Removes what killed processes left beside `output`: "`output`.[...]PID.partial", where this host
/// has no such process. It reads the whole folder.
void remove_stale_temp_files(const Path& output);

/// A folder that is filled under a temporary name and then renamed atomically. The destructor
/// removes it unless it was committed.
class TempFolder {
 public:
  explicit TempFolder(Path path) : path_(std::move(path)) {
    remove();
    create_temp_file(path_, [&] { make_folder(path_); });
  }
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder() {
    remove();
    forget_temp_file(path_);
  }

  const Path& path() const { return path_; }

  /// The files inside must have been synced, as AtomicFile does.
  void commit_as(const Path& target) const {
    publish_temp_files([&] { std::filesystem::rename(path_, target); });
    sync_folder(std::filesystem::absolute(target).parent_path());
  }

 private:
  void remove() const {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  Path path_;
};

}  // namespace megalith
