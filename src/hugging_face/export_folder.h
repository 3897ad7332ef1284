// The folder that an export goes to: what it may hold already, and how the new files get there.
#pragma once

#include "base/json.h"
#include "base/output.h"
#include "base/temp_files.h"

namespace megalith {

/// The key under which an export's config.json lists the other files that were written with it.
inline constexpr const char* kExportedFilesKey = "megalith_files";

class ExportFolder {
 public:
  /// Accepts a new folder, an empty one or an earlier export. Any other needs --overwrite.
  explicit ExportFolder(const OutputPlace& place);

  /// Where to write every file but config.json.
  const Path& draft() const { return draft_.path(); }

  /// Writes config.json, and replaces the files of the model that was there. Files that are no part
  /// of a model, such as a README, stay.
  void commit(Json config) const;

  /// The same for an adapter. PEFT warns about unknown keys in its config, so the list of files
  /// gets a file of its own.
  void commit_adapter() const;

 private:
  void commit_with(Json list, const char* list_file) const;

  Path output_;
  bool exists_;
  TempFolder draft_;
};

}  // namespace megalith
