#include "checkpoint/folder_lock.h"

#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <mutex>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/machine.h"
#include "checkpoint/save_layout.h"

namespace megalith {
namespace {

using namespace std::chrono_literals;

// Some file systems keep times in whole seconds.
constexpr auto kTouchInterval = 2s;
constexpr auto kLeaseTime = 10s;

using OpenFile = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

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

/// Nothing if the file is gone. Opening it makes NFS ask its server.
std::optional<std::pair<int64_t, int64_t>> time_of_touch(const Path& path) {
  const OpenFile file(std::fopen(path.c_str(), "re"), std::fclose);
  struct stat status{};
  if (!file || fstat(fileno(file.get()), &status) != 0) return std::nullopt;
  return std::pair(status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

/// It watches for a change, since the hosts' clocks may differ.
bool is_being_touched(const Path& path) {
  const auto before = time_of_touch(path);
  for (auto left = std::chrono::milliseconds(kLeaseTime); left > 0ms; left -= 250ms) {
    std::this_thread::sleep_for(250ms);
    if (const auto now = time_of_touch(path); !now || now != before) return now.has_value();
  }
  return false;
}

std::string holder_of(std::FILE* file) {
  std::string host(kMaxHostNameBytes, ' ');
  host.resize(std::fread(host.data(), 1, host.size(), file));
  return host;
}

[[noreturn]] void refuse_as_taken(const Path& folder) {
  refuse("another job is writing to --save {}; stop it, or choose another folder", folder.string());
}

}  // namespace

/// An open lock file, which a thread keeps touching.
class FolderLock::Lease {
 public:
  explicit Lease(OpenFile file)
      : file_(std::move(file)), thread_([this](const std::stop_token& stop) { renew(stop); }) {}

  bool is_at(const Path& path) const { return is_same_file(file_.get(), path); }

 private:
  void renew(const std::stop_token& stop) const {
    std::mutex mutex;
    std::condition_variable_any stopped;
    std::unique_lock lock(mutex);
    do {
      futimens(fileno(file_.get()), nullptr);
    } while (!stopped.wait_for(lock, stop, kTouchInterval, [&] { return stop.stop_requested(); }));
  }

  OpenFile file_;
  std::jthread thread_;
};

FolderLock::FolderLock(Path folder) : folder_(std::move(folder)) {
  for (Path above = plain_path(folder_); above.has_filename() && !path_exists(above);
       above = above.parent_path()) {
    ++new_folders_;
  }
  take();
}

bool FolderLock::is_held() const {
  return !files_.empty() && files_.back()->is_at(folder_ / kLockFile);
}

void FolderLock::take() {
  const Path path = folder_ / kLockFile;
  // Retry, because a job that ends between our open and our flock unlinks the file.
  constexpr int kMaxTries = 4;
  for (int tries = 0; tries < kMaxTries && !is_held(); ++tries) {
    // The folder may be back where it was.
    std::erase_if(files_, [&](const auto& lease) { return lease->is_at(path); });
    make_folder(folder_);
    OpenFile file(std::fopen(path.c_str(), "wxe"), std::fclose);
    const bool is_new = file != nullptr;
    if (!is_new && errno == EEXIST) {
      file.reset(std::fopen(path.c_str(), "r+e"));
      if (!file && errno == ENOENT) continue;
    }
    if (!file) refuse("cannot write to --save {}: {}", folder_.string(), system_reason());
    const bool is_locked = flock(fileno(file.get()), LOCK_EX | LOCK_NB) == 0;
    if (!is_locked && errno == EWOULDBLOCK) refuse_as_taken(folder_);
    if (is_new) {
      if (!is_locked) {
        note("warning: cannot flock {}: {}; only its time stamp keeps other jobs out",
             path.string(), system_reason());
      }
      std::fputs(host_name().c_str(), file.get());
      if (std::fflush(file.get()) == 0) fsync(fileno(file.get()));
    } else if (!is_locked || holder_of(file.get()) != host_name()) {
      note("waiting up to {} s to see whether the job that left {} still runs", kLeaseTime.count(),
           path.string());
      if (is_being_touched(path)) refuse_as_taken(folder_);
      // A new file, so that a holder which was only frozen finds that it has lost the lock.
      if (is_same_file(file.get(), path)) unlink(path.c_str());
      continue;
    }
    files_.push_back(std::make_unique<Lease>(std::move(file)));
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
