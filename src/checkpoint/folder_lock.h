// An exclusive lock on a folder, with flock. The kernel releases it when the process ends, so a
// lock file that a killed process leaves behind is harmless.
//
// A flock may be local to its host, as with Lustre's `localflock`, or not work at all. So the file
// also names its holder's host, and the holder keeps touching it. A job on another host takes it
// over only if it has stayed untouched for some seconds.
#pragma once

#include <memory>
#include <vector>

#include "base/files.h"

namespace megalith {

inline constexpr const char* kLockFile = ".lock";

class FolderLock {
 public:
  /// Creates the folder. Refuses a --save folder that cannot be written, or that another job holds.
  explicit FolderLock(Path folder);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;

  /// Removes the lock file, and any folders that it created and that are still empty.
  ~FolderLock();

  /// False once the folder has been moved or removed, since its path then leads elsewhere.
  bool is_held() const;

  /// Locks what is at the path now, as the constructor does. A folder that was moved stays locked.
  void take();

 private:
  class Lease;

  Path folder_;
  int new_folders_ = 0;                        // Of the folder and its parents.
  std::vector<std::unique_ptr<Lease>> files_;  // The last one locks the current folder.
};

}  // namespace megalith
