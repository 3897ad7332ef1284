#include "monitor/history_file.h"

#include <cstdio>
#include <memory>

#include "base/error.h"

namespace megalith {

void append_to_file(const Path& path, std::string_view bytes) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "ae"),
                                                             std::fclose);
  if (!file || std::fwrite(bytes.data(), 1, bytes.size(), file.get()) != bytes.size() ||
      std::fflush(file.get()) != 0) {
    fail("cannot write {}: {}", path.string(), system_reason());
  }
}

void set_aside(const Path& path, size_t kept) {
  if (kept == std::filesystem::file_size(path)) return;
  // TensorBoard reads every file that has this word in its name.
  constexpr std::string_view kEventWord = "tfevents";
  std::string name = path.filename().string() + ".superseded";
  if (const size_t at = name.find(kEventWord); at != std::string::npos)
    name.replace(at, kEventWord.size(), "old");
  append_to_file(path.parent_path() / name, MappedFile(path).bytes().substr(kept));
  std::filesystem::resize_file(path, kept);
  note("what {} held beyond the start of this job is now in {}", path.string(), name);
}

}  // namespace megalith
