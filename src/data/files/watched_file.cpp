#include "data/files/watched_file.h"

#include <sys/stat.h>

#include <atomic>
#include <csetjmp>
#include <csignal>
#include <cstring>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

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

// Reading a mapped page raises SIGBUS if the file was truncated or its file system fails. The
// handler turns that into an error, and can only use globals.
thread_local sigjmp_buf* active_copy = nullptr;
struct sigaction replaced_action{};

void on_bus_error(int number, siginfo_t* cause, void* context) {
  const bool is_fault = cause->si_code > 0;  // Rather than sent with kill().
  if (is_fault && active_copy != nullptr) {
    // Restore the signal mask here, so that a copy needs no system call to save it.
    pthread_sigmask(SIG_SETMASK, &static_cast<ucontext_t*>(context)->uc_sigmask, nullptr);
    siglongjmp(*active_copy, 1);
  }
  sigaction(number, &replaced_action, nullptr);
  if (!is_fault) std::raise(number);  // A real fault recurs on return.
}

bool catch_bus_errors() {
  struct sigaction action{};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO;
  return sigaction(SIGBUS, &action, &replaced_action) == 0;
}

/// std::memcpy, but false if a page of the source is gone. Any thread may call it. The first call
/// installs a handler, which passes every other SIGBUS on to the one that it replaces.
[[nodiscard]] bool copy_mapped_bytes(void* to, const char* from, size_t size) {
  [[maybe_unused]] static const bool is_caught = catch_bus_errors();
  sigjmp_buf start;
  if (sigsetjmp(start, 0) != 0) {
    active_copy = nullptr;
    return false;
  }
  active_copy = &start;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  std::memcpy(to, from, size);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  active_copy = nullptr;
  return true;
}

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
    fail("cannot read {}: it is being cut, or its file system has failed", path.string());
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
