// A folder that is filled under a name of its own, and then appears whole or not at all.
#pragma once

#include <filesystem>
#include <system_error>
#include <utility>

#include "base/drafts.h"
#include "base/files.h"

namespace megalith {

/// Creates the folder. Whatever still has its name at the end of the scope is removed.
class DraftFolder {
 public:
  explicit DraftFolder(Path path) : path_(std::move(path)) {
    remove();
    create_draft(path_, [&] { make_folder(path_); });
  }
  DraftFolder(const DraftFolder&) = delete;
  DraftFolder& operator=(const DraftFolder&) = delete;
  ~DraftFolder() {
    remove();
    forget_draft(path_);
  }

  const Path& path() const { return path_; }

  /// The files inside must have been synced, as AtomicFile does.
  void commit_as(const Path& target) const {
    publish_drafts([&] { std::filesystem::rename(path_, target); });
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
