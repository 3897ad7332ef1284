// The rows of a Parquet file as JSON Lines, from the program megalith-parquet beside this one.
#include "text/corpus/byte_source.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <utility>

#include "base/child_process.h"
#include "base/error.h"
#include "base/files.h"
#include "base/integers.h"
#include "text/utf8.h"

namespace megalith {
namespace {

using Stream = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

Path reader_program() {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/exe", ignored)
      .replace_filename("megalith-parquet");
}

Stream open_stream(int descriptor, const char* mode) {
  Stream stream(fdopen(descriptor, mode), std::fclose);
  if (!stream) fail("cannot start {}: {}", reader_program().string(), system_reason());
  return stream;
}

class ParquetSource : public ByteSource {
 public:
  ParquetSource(const std::string& path, std::vector<std::string> words) : path_(path) {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) fail("cannot make a pipe: {}", system_reason());
    rows_ = open_stream(ends[0], "r");
    words.insert(words.begin(), {reader_program(), path});
    const Stream output = open_stream(ends[1], "w");
    child_ = spawn(std::move(words), {.output = ends[1], .errors = fileno(errors_.get())});
  }

  ~ParquetSource() override {
    if (child_ == 0) return;
    kill(child_, SIGKILL);
    wait_for_child();
  }

  std::string_view next() override {
    const std::string_view rows = read_block(rows_.get());
    // A reader that failed may have left half a line, which must not be blamed on the file's rows.
    if (rows.size() < block_.size() && child_ != 0) check_status(wait_for_child());
    return rows;
  }

 private:
  std::string_view read_block(std::FILE* stream) {
    return {block_.data(), std::fread(block_.data(), 1, block_.size(), stream)};
  }

  int wait_for_child() {
    int status = -1;
    while (waitpid(child_, &status, 0) < 0 && errno == EINTR) continue;
    child_ = 0;
    return status;
  }

  void check_status(int status) {
    if (status == 0) return;
    if (std::fseek(errors_.get(), 0, SEEK_SET) != 0)
      fail("cannot read {}: {}", path_, system_reason());
    const std::string reason(trim_end(repair_utf8(read_block(errors_.get()))));
    if (WIFEXITED(status) && WEXITSTATUS(status) == 2) refuse("cannot read {}: {}", path_, reason);
    fail("{} failed on {}: {}", reader_program().string(), path_,
         WIFSIGNALED(status) ? fmt::format("signal {}", WTERMSIG(status)) : reason);
  }

  std::string path_;
  Stream rows_{nullptr, std::fclose};
  Stream errors_ = open_stream(memfd_create("errors", MFD_CLOEXEC), "r+");
  pid_t child_ = 0;
  std::string block_ = std::string(256 * kKiB, '\0');
};

}  // namespace

void check_parquet_is_readable(const std::string& path) {
  if (access(reader_program().c_str(), X_OK) != 0) {
    refuse(
        "{} is Parquet, and this build lacks Apache Arrow ({} is missing); run "
        "scripts/fetch_arrow.sh and then scripts/build.sh, or convert it to JSON Lines",
        input_name(path), reader_program().string());
  }
  if (std::error_code ignored; path == "-" || !std::filesystem::is_regular_file(path, ignored)) {
    refuse("{} is Parquet, which is read from its end; give it as a file", input_name(path));
  }
}

std::unique_ptr<ByteSource> open_parquet(const std::string& path,
                                         const std::vector<std::string>& columns) {
  check_parquet_is_readable(path);
  return std::make_unique<ParquetSource>(path, columns);
}

}  // namespace megalith
