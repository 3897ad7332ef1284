// A mapped file that is read for hours, during which someone may cut it or write over it. It keeps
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

  /// For use right after opening: unlike read(), it does not survive the loss of a page.
  const MappedFile& mapping() const { return mapping_; }

  /// Refuses a file that has been cut, and fails if the file system does.
  void read(int64_t offset, std::span<char> bytes) const;

  template <class Value>
  Value load(int64_t offset) const {
    Value value{};
    read(offset, {reinterpret_cast<char*>(&value), sizeof value});
    return value;
  }

  /// Starts to bring that byte into the cache. It cannot fail.
  void prefetch(int64_t offset) const { __builtin_prefetch(mapping_.bytes().data() + offset); }

  /// Refuses a file that has been written to since it was opened, so it vouches for all earlier
  /// reads. It costs one stat(). Renaming, replacing by a rename, chmod and a plain touch change
  /// nothing.
  void check_unchanged() const;

 private:
  struct State;

  [[noreturn]] void refuse_change(std::string_view what) const;

  std::unique_ptr<State> state_;  // First, so that it tells of a time before the mapping.
  MappedFile mapping_;
};

// A token file with a new modification time and the same size and probes. `touch -m` leaves it so,
// and so does a small write, so the job stops reading it, but a run only pauses.

/// Part of the error's message, which is what the other ranks learn of it.
inline constexpr std::string_view kTouchedFileMessage =
    "was touched or written to while this job was reading it";

inline bool is_about_touched_file(const std::exception& error) {
  return std::string_view(error.what()).find(kTouchedFileMessage) != std::string_view::npos;
}

}  // namespace megalith
