// Reading and writing files. A file that cannot be opened is bad input; a write that fails
// later (a full disk) is a plain failure. Both name the path and the system's reason.
#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <string>
#include <string_view>

#include "base/limits.h"

namespace megalith {

using Path = std::filesystem::path;

/// A whole file, mapped read-only. It keeps no descriptor open.
class MappedFile {
 public:
  explicit MappedFile(const Path& path);
  MappedFile(MappedFile&& other) noexcept;
  MappedFile& operator=(MappedFile&& other) noexcept;
  ~MappedFile();

  std::string_view bytes() const { return bytes_; }

  /// Drops the pages that were read from resident memory. They are loaded again on the next access.
  void release_pages() const;

 private:
  std::string_view bytes_;
};

/// Like std::filesystem::exists(), but false on any error, which opening the path would report.
bool is_present(const Path& path);

/// The bytes of a file or a pipe, unchanged.
std::string read_file(const Path& path);

/// A text file as editors save it: UTF-8 with or without a byte-order mark, or UTF-16 with one.
/// The result is UTF-8 without the mark.
std::string read_text_file(const Path& path);

/// A file that is replaced atomically: it is written beside `path`, and commit() syncs and renames
/// it. Without a commit, the destructor removes it.
class AtomicFile {
 public:
  explicit AtomicFile(Path path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::string_view bytes);
  void commit();

  /// Lets the disk start on what has been written, without waiting, so that commit() waits less.
  void start_writeback();

  /// What has been written so far.
  MappedFile read_back();

  /// The steps of commit(), so that several files can be made durable before any of them replaces
  /// an older one. The renaming by publish() is durable only after sync_folder().
  void finish();
  void publish();

 private:
  [[noreturn]] void fail_to_write() const;

  Path path_;
  Path partial_path_;
  std::FILE* file_ = nullptr;
};

/// Writes a small file through AtomicFile.
void write_file(const Path& path, std::string_view bytes);

/// Creates a folder and its parents, unless it exists.
void make_folder(const Path& folder);

/// Makes the renames inside a folder durable.
void sync_folder(const Path& folder);

inline constexpr size_t kMaxLfsPointerBytes = kKiB;

/// Refuses the stub that Git LFS leaves in place of a file that it has not downloaded.
void refuse_lfs_pointer(std::string_view name, std::string_view contents);

/// The message for the current errno.
std::string system_reason();

/// Like read_text_file(), for settings and lists. It also refuses what is clearly not such a file,
/// for example a token file named by mistake.
std::string read_settings_file(const Path& path, int64_t max_bytes = kMaxSettingsBytes);

}  // namespace megalith
