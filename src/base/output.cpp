#include "base/output.h"

#include "base/error.h"
#include "base/temp_files.h"

namespace megalith {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse_place(const OutputPlace& place, std::string_view problem) {
  refuse("{} {} {}; choose another name", place.flag, place.path.string(), problem);
}

/// `is_replaceable` is asked only about something that exists and has the right `type`.
Path check_place(const OutputPlace& place, fs::file_type type, std::string_view kind,
                 const std::function<bool(const Path&)>& is_replaceable) {
  std::error_code error;
  const fs::file_status found = fs::status(place.path, error);
  const bool exists = fs::exists(found);
  if (!exists && fs::is_symlink(place.path, error)) refuse_place(place, "is a broken link");
  for (const Path& input : place.inputs) {
    if (exists && fs::equivalent(input, place.path, error))
      refuse_place(place, "is the input " + input.string());
  }
  if (is_stream(place.path)) refuse_place(place, "is a device or a pipe");
  if (exists && found.type() != type)
    refuse_place(place, fs::is_directory(found) ? "is a folder" : "is not a folder");

  Path path = exists ? fs::canonical(place.path) : place.path;
  if (!path.has_filename()) path = path.parent_path();  // It ended with a slash.
  if (exists && !place.overwrites && !is_replaceable(path)) {
    refuse("{} {} exists and is not {}; choose another name, or add --overwrite", place.flag,
           place.path.string(), kind);
  }
  return path;
}

Path without_stale_temp_files(Path path) {
  remove_stale_temp_files(path);
  return path;
}

}  // namespace

Path check_output(const OutputPlace& place, const FileKind& kind) {
  if (!place.path.has_filename())
    refuse("{} '{}' must name a file", place.flag, place.path.string());
  return check_place(place, fs::file_type::regular, kind.name, [&](const Path& path) {
    const MappedFile file(path);
    return file.bytes().empty() || kind.matches(file.bytes());
  });
}

Path claim_output(const OutputPlace& place, const FileKind& kind) {
  return without_stale_temp_files(check_output(place, kind));
}

Path claim_output(const OutputPlace& place, const FolderKind& kind) {
  if (place.path.empty()) refuse("{} '' must name a folder", place.flag);
  return without_stale_temp_files(
      check_place(place, fs::file_type::directory, kind.name, [&](const Path& path) {
        std::error_code ignored;
        return fs::is_empty(path, ignored) || kind.matches(path);
      }));
}

bool is_stream(const Path& path) {
  const std::string& name = path.native();
  std::error_code ignored;
  return fs::is_other(path, ignored) || name.starts_with("/dev/std") ||
         name.starts_with("/dev/fd/") || name.starts_with("/proc/self/fd/");
}

}  // namespace megalith
