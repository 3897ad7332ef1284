#include "checkpoint/folder_lock.h"

#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>
#include <utility>

#include "base/error.h"
#include "checkpoint/save_layout.h"

namespace megalith {
namespace {

bool is_same_file(std::FILE* file, const Path& path) {
  struct stat opened{};
  struct stat named{};
  return fstat(fileno(file), &opened) == 0 && stat(path.c_str(), &named) == 0 &&
         opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

/// Without a slash at its end, so that its parent is the folder above.
Path plain_path(const Path& folder) {
  const Path path = std::filesystem::absolute(folder);
  return path.has_filename() ? path : path.parent_path();
}

}  // namespace

FolderLock::FolderLock(Path folder) : folder_(std::move(folder)) {
  for (Path above = plain_path(folder_); above.has_filename() && !path_exists(above);
       above = above.parent_path()) {
    ++new_folders_;
  }
  take();
}

bool FolderLock::is_held() const {
  return !files_.empty() && is_same_file(files_.back().get(), folder_ / kLockFile);
}

void FolderLock::take() {
  const Path path = folder_ / kLockFile;
  // Retry, because a job that ends between our open and our flock unlinks the file.
  constexpr int kMaxTries = 3;
  for (int tries = 0; tries < kMaxTries && !is_held(); ++tries) {
    // The folder may be back where it was.
    std::erase_if(files_, [&](const File& file) { return is_same_file(file.get(), path); });
    make_folder(folder_);
    File file(std::fopen(path.c_str(), "ae"), std::fclose);
    if (!file) refuse("cannot write to --save {}: {}", folder_.string(), system_reason());
    // Any other error means that the file system has no locks, as Lustre may not.
    if (flock(fileno(file.get()), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      refuse("another job is writing to --save {}; stop it, or choose another folder",
             folder_.string());
    }
    files_.push_back(std::move(file));
  }
}

FolderLock::~FolderLock() {
  if (!is_held()) return;  // The file at that path now belongs to another job.
  std::error_code ignored;
  std::filesystem::remove(folder_ / kLockFile, ignored);
  files_.clear();  // NFS keeps an open, deleted file under a temporary name.
  Path above = folder_.has_filename() ? folder_ : folder_.parent_path();
  for (int left = new_folders_; left > 0 && std::filesystem::remove(above, ignored); --left) {
    above = above.parent_path();
  }
}

}  // namespace megalith
