#include "text/corpus/byte_source.h"

#include <unistd.h>
#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include <cstdio>
#include <new>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "base/integers.h"
#include "base/limits.h"

namespace megalith {
namespace {

constexpr size_t kBlockBytes = 256 * kKiB;

[[noreturn]] void refuse_input(const std::string& path, std::string_view reason) {
  refuse("cannot read {}: {}", input_name(path), reason);
}

class FileSource : public ByteSource {
 public:
  explicit FileSource(const std::string& path)
      : path_(path),
        file_(path == "-" ? fdopen(dup(STDIN_FILENO), "rb") : std::fopen(path.c_str(), "rbe"),
              std::fclose) {
    if (!file_) refuse_input(path_, system_reason());
  }

  /// The block that next() will return.
  std::string_view peek() {
    if (unread_.empty() && std::feof(file_.get()) == 0) {
      unread_ = {block_.data(), std::fread(block_.data(), 1, block_.size(), file_.get())};
      if (std::ferror(file_.get()) != 0) refuse_input(path_, system_reason());
    }
    return unread_;
  }

  std::string_view next() override {
    peek();
    return std::exchange(unread_, {});
  }

  const std::string& path() const { return path_; }

 private:
  std::string path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  std::string block_ = std::string(kBlockBytes, '\0');
  std::string_view unread_;
};

/// Decompresses any number of concatenated streams.
class Decompressor : public ByteSource {
 public:
  explicit Decompressor(std::unique_ptr<FileSource> file) : file_(std::move(file)) {}

  std::string_view next() override {
    size_t filled = 0;
    while (filled < block_.size()) {
      if (compressed_.empty()) compressed_ = file_->next();
      if (is_between_streams_ && compressed_.starts_with('\0')) skip_padding();
      const bool has_input = !compressed_.empty();
      if (!has_input && is_between_streams_) break;
      const Progress progress = decompress(compressed_, &block_[filled], block_.size() - filled);
      if (!has_input && progress.written == 0) refuse_damage("it ends too early");
      compressed_.remove_prefix(progress.used);
      filled += progress.written;
      is_between_streams_ = progress.ended_stream;
    }
    return {block_.data(), filled};
  }

 protected:
  struct Progress {
    size_t used;
    size_t written;
    bool ended_stream;
  };

  virtual Progress decompress(std::string_view compressed, char* output, size_t room) = 0;

  [[noreturn]] void refuse_damage(std::string_view reason) const {
    refuse_input(file_->path(), fmt::format("the compressed data is damaged: {}", reason));
  }

 private:
  /// Zeros followed by more data mean that something was lost.
  void skip_padding() {
    for (; !compressed_.empty(); compressed_ = file_->next()) {
      if (compressed_.find_first_not_of('\0') != std::string_view::npos) {
        refuse_damage("there are zeros between its streams");
      }
    }
  }

  std::unique_ptr<FileSource> file_;
  std::string_view compressed_;
  std::string block_ = std::string(kBlockBytes, '\0');
  bool is_between_streams_ = false;
};

class GzipDecompressor : public Decompressor {
 public:
  explicit GzipDecompressor(std::unique_ptr<FileSource> file) : Decompressor(std::move(file)) {
    constexpr int kGzipHeader = 16;
    if (inflateInit2(&stream_, MAX_WBITS + kGzipHeader) != Z_OK) throw std::bad_alloc();
  }
  ~GzipDecompressor() override { inflateEnd(&stream_); }

 protected:
  Progress decompress(std::string_view compressed, char* output, size_t room) override {
    stream_.next_in = reinterpret_cast<const Bytef*>(compressed.data());
    stream_.avail_in = compressed.size();
    stream_.next_out = reinterpret_cast<Bytef*>(output);
    stream_.avail_out = room;
    const int status = inflate(&stream_, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR) {
      refuse_damage(stream_.msg != nullptr ? stream_.msg : zError(status));
    }
    if (status == Z_STREAM_END) inflateReset(&stream_);
    return {compressed.size() - stream_.avail_in, room - stream_.avail_out, status == Z_STREAM_END};
  }

 private:
  z_stream stream_{};
};

class ZstdDecompressor : public Decompressor {
 public:
  explicit ZstdDecompressor(std::unique_ptr<FileSource> file) : Decompressor(std::move(file)) {
    if (!context_) throw std::bad_alloc();
    ZSTD_DCtx_setParameter(context_.get(), ZSTD_d_windowLogMax, kMaxZstdWindowBits);
  }

 protected:
  Progress decompress(std::string_view compressed, char* output, size_t room) override {
    ZSTD_inBuffer from{compressed.data(), compressed.size(), 0};
    ZSTD_outBuffer to{output, room, 0};
    const size_t status = ZSTD_decompressStream(context_.get(), &to, &from);
    if (ZSTD_isError(status) != 0) refuse_damage(ZSTD_getErrorName(status));
    return {from.pos, to.pos, status == 0};
  }

 private:
  std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
};

}  // namespace

std::unique_ptr<ByteSource> open_bytes(const std::string& path) {
  auto file = std::make_unique<FileSource>(path);
  const std::string_view start = file->peek();
  refuse_lfs_pointer(input_name(path), start);
  if (start.starts_with("\x1F\x8B")) return std::make_unique<GzipDecompressor>(std::move(file));
  // The second magic number is that of the skippable frame that pzstd starts with.
  if (start.starts_with("\x28\xB5\x2F\xFD") || start.starts_with("\x50\x2A\x4D\x18")) {
    return std::make_unique<ZstdDecompressor>(std::move(file));
  }
  return file;
}

void check_readable(const std::string& path) {
  if (path == "-") return;
  if (access(path.c_str(), R_OK) != 0) refuse_input(path, system_reason());
  if (std::filesystem::is_directory(path)) {
    refuse_input(path, "it is a folder; name the files in it");
  }
  if (std::error_code error; std::filesystem::file_size(path, error) <= kMaxLfsPointerBytes) {
    refuse_lfs_pointer(path, FileSource(path).peek());
  }
}

std::string input_name(const std::string& path) { return path == "-" ? "standard input" : path; }

}  // namespace megalith
