#include "offload/spill_file.h"

#include <fcntl.h>
#include <liburing.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/integers.h"

namespace megalith {
namespace {

/// Some network file systems have no O_TMPFILE. There the file has a name for an instant.
int open_nameless(const Path& folder) {
  std::error_code ignored;  // Opening the file gives the reason.
  std::filesystem::create_directories(folder, ignored);
  int descriptor = open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
  if (descriptor >= 0) return descriptor;
  std::string name = folder / "megalith-spill-XXXXXX";
  descriptor = mkostemp(name.data(), O_CLOEXEC);
  if (descriptor >= 0) unlink(name.c_str());
  return descriptor;
}

bool reserve(int descriptor, int64_t bytes) {
  while (fallocate(descriptor, 0, 0, bytes) != 0) {
    if (errno == EOPNOTSUPP) return ftruncate(descriptor, bytes) == 0;
    if (errno != EINTR) return false;
  }
  return true;
}

}  // namespace

class SpillFile::Ring {
 public:
  Ring() : is_open_(io_uring_queue_init(kEntries, &ring_, 0) == 0) {}
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;

  ~Ring() {
    if (!is_open_) return;
    while (in_flight_ > 0 && collect()) {
    }
    io_uring_queue_exit(&ring_);
  }

  bool has_room() const { return is_open_ && in_flight_ < kEntries; }

  /// A ticket for bytes_done(), or a negative error.
  int64_t submit(int descriptor, const Request& request) {
    io_uring_sqe* entry = io_uring_get_sqe(&ring_);
    const auto bytes = static_cast<unsigned>(std::min<int64_t>(std::ssize(request.memory), kGiB));
    io_uring_prep_rw(request.writes ? IORING_OP_WRITE : IORING_OP_READ, entry, descriptor,
                     request.memory.data(), bytes, request.offset);
    entry->user_data = ++tickets_;
    int status = -EINTR;
    while (status == -EINTR) status = io_uring_submit(&ring_);
    if (status < 0) return status;
    ++in_flight_;
    return tickets_;
  }

  /// Waits for a request. Negative if the ring itself has failed.
  int64_t bytes_done(int64_t ticket) {
    while (!done_.contains(ticket)) {
      if (!collect()) return -1;
    }
    return done_.extract(ticket).mapped();
  }

 private:
  static constexpr int kEntries = 64;

  bool collect() {
    io_uring_cqe* entry = nullptr;
    if (const int status = io_uring_wait_cqe(&ring_, &entry); status < 0) return status == -EINTR;
    done_[static_cast<int64_t>(entry->user_data)] = std::max(entry->res, 0);
    io_uring_cqe_seen(&ring_, entry);
    --in_flight_;
    return true;
  }

  io_uring ring_{};
  bool is_open_;
  int64_t tickets_ = 0;
  int in_flight_ = 0;
  std::map<int64_t, int64_t> done_;
};

SpillFile::SpillFile(Path folder, int64_t bytes, bool may_use_ring)
    : folder_(std::move(folder)), bytes_(bytes), descriptor_(open_nameless(folder_)) {
  if (descriptor_ < 0) fail_to("create", errno);
  if (!reserve(descriptor_, bytes)) {
    const int error = errno;
    close(descriptor_);
    fail_to("make room for", error);
  }
  fcntl(descriptor_, F_SETFL, O_DIRECT);
  if (may_use_ring) ring_ = std::make_unique<Ring>();
}

SpillFile::~SpillFile() {
  ring_ = nullptr;
  close(descriptor_);
}

std::future<void> SpillFile::read(int64_t offset, std::span<std::byte> to) {
  return start({.writes = false, .offset = offset, .memory = to});
}

std::future<void> SpillFile::write(int64_t offset, std::span<std::byte> from) {
  return start({.writes = true, .offset = offset, .memory = from});
}

std::future<void> SpillFile::start(const Request& request) {
  if (!ring_ || !ring_->has_room())
    return std::async(std::launch::async, [this, request] { complete(request, 0); });
  const int64_t ticket = ring_->submit(descriptor_, request);
  if (ticket < 0) fail_to("reach", static_cast<int>(-ticket));
  // What io_uring leaves undone is retried with pread or pwrite, which also report the reason.
  return std::async(std::launch::deferred, [this, request, ticket] {
    const int64_t done = ring_->bytes_done(ticket);
    if (done < 0) fail_to("reach", EIO);
    complete(request, done);
  });
}

void SpillFile::complete(const Request& request, int64_t done) const {
  bool may_be_direct = true;
  while (done < std::ssize(request.memory)) {
    const std::span<std::byte> rest = request.memory.subspan(done);
    const int64_t offset = request.offset + done;
    const int64_t more = request.writes ? pwrite(descriptor_, rest.data(), rest.size(), offset)
                                        : pread(descriptor_, rest.data(), rest.size(), offset);
    const int error = more == 0 ? EIO : errno;
    if (more > 0) {
      done += more;
    } else if ((error == EINVAL || error == EFAULT) && std::exchange(may_be_direct, false)) {
      fcntl(descriptor_, F_SETFL, 0);  // Direct I/O rejects this block size or this memory.
    } else if (error != EINTR) {
      fail_to(request.writes ? "write" : "read", error);
    }
  }
}

void SpillFile::fail_to(const char* action, int error) const {
  fail(
      "cannot {} the offload file in {} ({}); this rank needs {} MiB there, so free that much or "
      "give another --nvme-path",
      action, folder_.string(), std::generic_category().message(error), divide_up(bytes_, kMiB));
}

}  // namespace megalith
