// A mapped file that is read for hours, during which someone may truncate or overwrite it. It keeps
// no descriptor open. Any number of threads may read at once.
#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <span>
#include <string_view>

#include "base/files.h"

namespace megalith {

class WatchedFile {
 public:
  explicit WatchedFile(const Path& path);
  WatchedFile(WatchedFile&& other) noexcept;
  WatchedFile& operator=(WatchedFile&& other) noexcept;
  ~WatchedFile();

  int64_t size() const { return std::ssize(mapping_.bytes()); }

  /// Read it only through base/bus_errors.h.
  const MappedFile& mapping() const { return mapping_; }

  /// Refuses a file that has been truncated, and fails if the file system does.
  void read(int64_t offset, std::span<char> bytes) const;

  template <class Value>
  Value load(int64_t offset) const {
    Value value{};
    read(offset, {reinterpret_cast<char*>(&value), sizeof value});
    return value;
  }

  /// Starts to bring that byte into the cache. It cannot fail.
  void prefetch(int64_t offset) const { __builtin_prefetch(mapping_.bytes().data() + offset); }

  /// Refuses a file that was modified since it was opened, and thereby validates all earlier reads.
  /// It costs one stat(). Renaming, replacing by a rename, chmod and a plain touch are allowed.
  void check_unchanged() const;

 private:
  struct State;

  [[noreturn]] void refuse_change(std::string_view what) const;

  std::unique_ptr<State> state_;  // First, so that stat() runs before the file is mapped.
  MappedFile mapping_;
};

// A "touched" file has a new modification time, but the same size and sampled contents. Both `touch
// -m` and a small write cause this, so the job stops reading, but the run pauses rather than fails.

/// Other ranks receive only the error's message, so they recognize the case by this text.
inline constexpr std::string_view kTouchedFileMessage =
    "was touched or written to while this job was reading it";

inline bool is_about_touched_file(const std::exception& error) {
  return std::string_view(error.what()).find(kTouchedFileMessage) != std::string_view::npos;
}

}  // namespace megalith
