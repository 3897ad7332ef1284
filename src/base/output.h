// The one rule for what a command writes: an output replaces only an earlier output of its own
// kind, or an empty file or folder. Anything else at its path needs --overwrite. Not even that flag
// lets it replace an input of the command, or a file take the place of a folder or the reverse.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "base/files.h"

namespace megalith {

/// Where the user asked for an output.
struct OutputPlace {
  std::string_view flag;
  Path path;
  bool overwrites = false;
  std::vector<Path> inputs;
};

struct FileKind {
  std::string_view name;  ///< As in "it is not a metrics file".
  std::function<bool(std::string_view contents)> matches;
};

struct FolderKind {
  std::string_view name;
  bool (*matches)(const Path& folder);
};

/// Refuses what the rule forbids, and returns the path to write, behind any link.
Path check_output(const OutputPlace& place, const FileKind& kind);

/// The same, and removes the temporary files that a killed command left for this output.
Path claim_output(const OutputPlace& place, const FileKind& kind);
Path claim_output(const OutputPlace& place, const FolderKind& kind);

/// Whether the path is a device, a pipe or a name such as /dev/stdout. These can be written to, but
/// must not be replaced or cut, even if they stand for a regular file.
bool is_stream(const Path& path);

}  // namespace megalith
