// Drafts are the files and folders that outputs are written to before they get their names. The
// process keeps a list of them, so that a signal which ends it leaves none behind.
#pragma once

#include <filesystem>
#include <functional>
#include <system_error>
#include <utility>

#include "base/files.h"

namespace megalith {

/// Makes SIGINT, SIGTERM and SIGHUP call end_by_signal(), unless they are ignored. It is for a
/// program's main(), and a command may replace these handlers with its own.
void remove_temp_files_on_signals();

/// Removes the drafts, and then ends the process as the signal does by default. It is safe in a
/// signal handler, and may return before the process has ended.
void end_by_signal(int number);

/// "`output`.PID.partial".
Path temp_path_of(const Path& output);

/// Calls `create`, and lists `path` unless that throws.
void create_temp_file(const Path& path, const std::function<void()>& create);

/// For a draft that has been renamed or removed.
void forget_temp_file(const Path& path);

/// Runs `rename`, which turns drafts into outputs. A signal ends the process before it or after it,
/// so that no half-removed draft becomes an output.
void publish_temp_files(const std::function<void()>& rename);

/// Removes what killed processes left beside `output`: "`output`.[...]PID.partial", where this host
/// has no such process. It reads the whole folder.
void remove_stale_temp_files(const Path& output);

/// Creates the folder. Whatever still has its name at the end of the scope is removed.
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
