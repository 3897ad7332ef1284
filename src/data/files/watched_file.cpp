#include "data/files/watched_file.h"

#include <sys/stat.h>

#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "base/bus_errors.h"
#include "base/error.h"
#include "base/hash.h"
#include "data/files/token_format.h"

namespace megalith {

struct FileStatus {
  dev_t device = 0;
  ino_t inode = 0;
  int64_t size = 0;
  std::pair<int64_t, int64_t> accessed, modified, changed;  // Seconds and nanoseconds.
};

namespace {

std::optional<FileStatus> status_of(const Path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return std::nullopt;
  const auto time = [](const timespec& at) { return std::pair(at.tv_sec, at.tv_nsec); };
  return FileStatus{status.st_dev,        status.st_ino,        status.st_size,
                    time(status.st_atim), time(status.st_mtim), time(status.st_ctim)};
}

/// Returns nullopt if a page is gone.
std::optional<uint64_t> hash_probes(const MappedFile& file) {
  Hasher hasher;
  std::string bytes;
  for (const Extent probe : probes_of(std::ssize(file.bytes()))) {
    bytes.resize(probe.count);
    if (!copy_mapped_bytes(bytes.data(), &file.bytes()[probe.first], bytes.size()))
      return std::nullopt;
    hasher.add(bytes);
  }
  file.release_pages();
  return hasher.value();
}

}  // namespace

struct WatchedFile::State {
  explicit State(const Path& given)
      : name(given),
        path(std::filesystem::absolute(given)),
        known(status_of(path).value_or(FileStatus())) {}

  std::string name;
  Path path;
  std::optional<uint64_t> probes;
  std::mutex mutex;
  FileStatus known;  // The last status at which the content was verified.
};

WatchedFile::WatchedFile(const Path& path) : state_(std::make_unique<State>(path)), mapping_(path) {
  state_->probes = hash_probes(mapping_);
  if (!state_->probes)
    fail("cannot read {}: it is being truncated, or its file system has failed", path.string());
}

WatchedFile::WatchedFile(WatchedFile&& other) noexcept = default;
WatchedFile& WatchedFile::operator=(WatchedFile&& other) noexcept = default;
WatchedFile::~WatchedFile() = default;

void WatchedFile::read(int64_t offset, std::span<char> bytes) const {
  if (bytes.empty()) return;
  if (copy_mapped_bytes(bytes.data(), mapping_.bytes().data() + offset, bytes.size())) return;
  check_unchanged();
  fail(
      "cannot read {} at byte {}: it was cut or deleted while this job was reading it, or its file "
      "system has failed",
      state_->name, offset);
}

void WatchedFile::check_unchanged() const {
  const std::scoped_lock lock(state_->mutex);
  FileStatus& known = state_->known;
  const std::optional<FileStatus> now = status_of(state_->path);
  // If the path now names another file, the mapping still holds the original.
  if (!now || now->device != known.device || now->inode != known.inode) return;
  if (now->size < size()) refuse_change(fmt::format("cut from {} to {} bytes", size(), now->size));
  if (now->size == size() && now->changed == known.changed) return;
  if (now->size != size() || hash_probes(mapping_) != state_->probes) refuse_change("written to");
  // A write sets one of these times, as `touch -m` does. A plain `touch` sets both.
  if (now->modified != known.modified && now->modified != now->accessed)
    refuse("{} {}; the next job reads it as it is now", state_->name, kTouchedFileMessage);
  known = *now;
}

void WatchedFile::refuse_change(std::string_view what) const {
  refuse(
      "{} was {} while this job was reading it; restore it, or give new tokens another name, and "
      "start the job again",
      state_->name, what);
}

}  // namespace megalith
