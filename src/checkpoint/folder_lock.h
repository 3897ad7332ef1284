// The right to write to a folder, which one process at a time has. The system drops it with the
// process, however that ends, so the file that a killed process leaves means nothing.
#pragma once

#include <cstdio>
#include <memory>

#include "base/files.h"

namespace megalith {

inline constexpr const char* kLockFile = ".lock";

class FolderLock {
 public:
  /// Creates the folder. Refuses a --save folder that cannot be written, or that another job holds.
  explicit FolderLock(Path folder);
  FolderLock(FolderLock&&) = default;

  /// Takes away its file, and the folders that it created if they got nothing else.
  ~FolderLock();

 private:
  Path folder_;
  int new_folders_ = 0;  // Of the folder and its parents.
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
};

}  // namespace megalith
