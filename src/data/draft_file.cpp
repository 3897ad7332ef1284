#include "data/draft_file.h"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <utility>

#include "base/error.h"

namespace megalith {

DraftFile::DraftFile(Path destination)
    : destination_(std::move(destination)),
      path_(fmt::format("{}.{}.partial", destination_.string(), getpid())) {
  if (std::error_code ignored; std::filesystem::is_directory(destination_, ignored)) {
    refuse("cannot write {}: it is a folder", destination_.string());
  }
  file_ = std::fopen(path_.c_str(), "w+be");
  if (file_ != nullptr) return;
  check(errno != ENOSPC && errno != EDQUOT);
  refuse("cannot write {}: {}", destination_.string(), system_reason());
}

DraftFile::~DraftFile() {
  std::fclose(file_);
  unlink(path_.c_str());
}

void DraftFile::write(std::string_view bytes) {
  check(bytes.empty() || std::fwrite(bytes.data(), 1, bytes.size(), file_) == bytes.size());
}

void DraftFile::copy_to(DraftFile& other) {
  check(std::fseek(file_, 0, SEEK_SET) == 0);
  std::array<char, 65536> block{};
  while (const size_t count = std::fread(block.data(), 1, block.size(), file_)) {
    other.write({block.data(), count});
  }
  check(std::ferror(file_) == 0);
}

MappedFile DraftFile::finish() {
  check(std::fflush(file_) == 0 && fsync(fileno(file_)) == 0);
  return MappedFile(path_);
}

void DraftFile::publish() { check(std::rename(path_.c_str(), destination_.c_str()) == 0); }

void DraftFile::check(bool succeeded) const {
  if (!succeeded) fail("cannot write {}: {}", destination_.string(), system_reason());
}

}  // namespace megalith
