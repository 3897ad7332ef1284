// An unnamed scratch file, which disappears however the process ends. It uses direct I/O if the
// file system supports that, and io_uring if the kernel does, or else threads. Not thread-safe.
#pragma once

#include <cstddef>
#include <future>
#include <memory>
#include <span>

#include "base/files.h"

namespace megalith {

class SpillFile {
 public:
  /// Offsets, sizes and addresses are multiples of this.
  static constexpr int64_t kBlockBytes = 4096;

  /// Allocates all the space at once, filled with zeros. Every error message names the folder and
  /// the size.
  SpillFile(Path folder, int64_t bytes, bool may_use_ring = true);
  SpillFile(const SpillFile&) = delete;
  SpillFile& operator=(const SpillFile&) = delete;
  ~SpillFile();

  /// The memory is in use until get() on the result, which must not outlive the file.
  std::future<void> read(int64_t offset, std::span<std::byte> to);
  std::future<void> write(int64_t offset, std::span<std::byte> from);

 private:
  class Ring;

  struct Request {
    bool writes;
    int64_t offset;
    std::span<std::byte> memory;
  };

  std::future<void> start(const Request& request);
  void complete(const Request& request, int64_t done) const;
  [[noreturn]] void fail_to(const char* action, int error) const;

  Path folder_;
  int64_t bytes_;
  int descriptor_ = -1;
  std::unique_ptr<Ring> ring_;
};

}  // namespace megalith
