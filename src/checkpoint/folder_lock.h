// The right to write to a folder, which one process at a time has. The system drops it with the
// process, however that ends, so the file that a killed process leaves means nothing.
#pragma once

#include <cstdio>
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

  /// Takes away its file, and the folders that it created if they got nothing else.
  ~FolderLock();

  /// False once the folder has been moved or removed, since its path then leads elsewhere.
  bool is_held() const;

  /// Locks what is at the path now, as the constructor does. A folder that was moved stays locked.
  void take();

 private:
  using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

  Path folder_;
  int new_folders_ = 0;      // Of the folder and its parents.
  std::vector<File> files_;  // The last is the present folder's.
};

}  // namespace megalith
