#include "base/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <optional>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/output.h"
#include "base/temp_files.h"
#include "base/unicode.h"

namespace megalith {
namespace {

[[noreturn]] void refuse_to_read(const Path& path) {
  refuse("cannot read {}: {}", path.string(), system_reason());
}

/// An open file or folder, for reading.
class Descriptor {
 public:
  explicit Descriptor(const Path& path, int flags = 0)
      : number_(open(path.c_str(), O_RDONLY | O_CLOEXEC | flags)) {
    if (number_ < 0) refuse_to_read(path);
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { close(number_); }

  int number() const { return number_; }

  /// Returns nullopt for what is not a regular file.
  std::optional<int64_t> size() const {
    struct stat status{};
    if (fstat(number_, &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
    return status.st_size;
  }

 private:
  int number_;
};

std::string read_at_most(const Path& path, int64_t max_bytes) {
  const Descriptor file(path);
  const std::optional<int64_t> size = file.size();
  if (!size) max_bytes = std::min(max_bytes, kMaxPipedBytes);
  const auto check = [&](int64_t count) {
    if (count <= max_bytes) return;
    refuse("{} has more than the {} MiB that such a {} may have; check that it is the right one",
           path.string(), max_bytes / kMiB, size ? "file" : "pipe or device");
  };
  check(size.value_or(0));
  std::string bytes;
  constexpr int64_t kPadding = 64;  // Without it, simdjson would copy the text to parse it.
  bytes.reserve(size.value_or(max_bytes) + kPadding);
  std::array<char, 65536> block{};
  while (const ssize_t count = read(file.number(), block.data(), block.size())) {
    if (count < 0 && errno != EINTR) refuse_to_read(path);
    check(std::ssize(bytes) + count);
    if (count > 0) bytes.append(block.data(), count);
  }
  return bytes;
}

std::string as_utf8(std::string bytes, const Path& path) {
  if (has_utf16_bom(bytes)) return Utf16Decoder(path).decode(bytes, /*is_last=*/true);
  if (bytes.starts_with(kUtf8Bom)) bytes.erase(0, kUtf8Bom.size());
  return bytes;
}

}  // namespace

std::string system_reason() { return std::generic_category().message(errno); }

MappedFile::MappedFile(const Path& path) {
  const Descriptor file(path, O_NONBLOCK);  // A named pipe would wait for a writer.
  const std::optional<int64_t> size = file.size();
  if (!size) refuse("cannot read {}: it is not a regular file", path.string());
  if (*size == 0) return;
  // A FUSE mount without caching, as of DAOS, refuses MAP_SHARED. Nothing is written, so Linux
  // shares these pages all the same.
  void* start = mmap(nullptr, *size, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (start == MAP_FAILED) fail("cannot map {}: {}", path.string(), system_reason());
  bytes_ = {static_cast<const char*>(start), static_cast<size_t>(*size)};
}

MappedFile::MappedFile(MappedFile&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}

MappedFile& MappedFile::operator=(MappedFile&& other) noexcept {
  std::swap(bytes_, other.bytes_);
  return *this;
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

void MappedFile::release_pages() const {
  if (!bytes_.empty()) madvise(const_cast<char*>(bytes_.data()), bytes_.size(), MADV_DONTNEED);
}

bool is_present(const Path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

std::string read_file(const Path& path) { return read_at_most(path, kMaxFileBytes); }

std::string read_text_file(const Path& path) { return as_utf8(read_file(path), path); }

std::string read_settings_file(const Path& path, int64_t max_bytes) {
  std::string text = as_utf8(read_at_most(path, max_bytes), path);
  if (text.find('\0') != std::string::npos) {
    refuse("{} is not text in UTF-8, or in UTF-16 with a byte-order mark", path.string());
  }
  if (std::max(std::ranges::count(text, '\n'), std::ranges::count(text, '\r')) > kMaxLines) {
    refuse("{} has more than the {} lines that such a file may have", path.string(), kMaxLines);
  }
  return text;
}

AtomicFile::AtomicFile(Path path) : path_(std::move(path)), partial_path_(temp_path_of(path_)) {
  if (std::error_code ignored; std::filesystem::is_directory(path_, ignored)) {
    refuse("cannot write {}: it is a folder", path_.string());
  }
  if (is_stream(path_)) refuse("cannot write {}: it is a device or a pipe", path_.string());
  create_temp_file(partial_path_, [&] {
    file_ = std::fopen(partial_path_.c_str(), "wbe");
    if (file_ != nullptr) return;
    if (errno == ENOSPC || errno == EDQUOT) fail_to_write();
    refuse("cannot write {}: {}", path_.string(), system_reason());
  });
}

AtomicFile::~AtomicFile() {
  if (file_ != nullptr) std::fclose(file_);
  unlink(partial_path_.c_str());
  forget_temp_file(partial_path_);
}

void AtomicFile::write(std::string_view bytes) {
  if (bytes.empty()) return;
  if (std::fwrite(bytes.data(), 1, bytes.size(), file_) != bytes.size()) fail_to_write();
}

// Only a hint: the fsync() of finish() reports any error.
void AtomicFile::start_writeback() { sync_file_range(fileno(file_), 0, 0, SYNC_FILE_RANGE_WRITE); }

void AtomicFile::commit() {
  finish();
  publish();
  sync_folder(std::filesystem::absolute(path_).parent_path());
}

MappedFile AtomicFile::read_back() {
  if (file_ != nullptr && std::fflush(file_) != 0) fail_to_write();
  return MappedFile(partial_path_);
}

void AtomicFile::finish() {
  if (std::fflush(file_) != 0 || fsync(fileno(file_)) != 0) fail_to_write();
  if (std::fclose(std::exchange(file_, nullptr)) != 0) fail_to_write();
}

void AtomicFile::publish() {
  publish_temp_files([&] {
    if (std::rename(partial_path_.c_str(), path_.c_str()) != 0) fail_to_write();
  });
}

void AtomicFile::fail_to_write() const {
  fail("cannot write {}: {}", path_.string(), system_reason());
}

void write_file(const Path& path, std::string_view bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

void make_folder(const Path& folder) {
  if (folder.empty()) return;
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) refuse("cannot create the folder {}: {}", folder.string(), error.message());
}

void sync_folder(const Path& folder) {
  // Some network file systems cannot sync a folder, and say so with EINVAL.
  if (fsync(Descriptor(folder).number()) != 0 && errno != EINVAL) {
    fail("cannot sync {}: {}", folder.string(), system_reason());
  }
}

void refuse_lfs_pointer(std::string_view name, std::string_view contents) {
  if (contents.size() > kMaxLfsPointerBytes) return;
  if (!contents.starts_with("version https://git-lfs.github.com/spec/")) return;
  refuse(
      "{} is a Git LFS pointer to a file that was never downloaded; run `git lfs pull` in its "
      "repository",
      name);
}

}  // namespace megalith
