#include "config/run_outputs.h"

#include <map>
#include <vector>

#include "base/error.h"
#include "base/output.h"
#include "monitor/sink.h"

namespace megalith {
namespace {

/// Claims the files of one run, no two of which may be the same.
class RunOutputs {
 public:
  explicit RunOutputs(bool overwrites) : overwrites_(overwrites) {}

  /// Streams and folders are not checked here; the writer uses them or reports an error.
  Path claim(std::string_view flag, const Path& path, const FileKind& kind) {
    std::error_code ignored;
    if (!path.has_filename() || is_stream(path) || std::filesystem::is_directory(path, ignored))
      return path;
    const Path absolute = std::filesystem::absolute(path);
    const Path place = std::filesystem::weakly_canonical(absolute, ignored);
    if (const auto [other, is_new] = flags_.emplace(place.empty() ? absolute : place, flag);
        !is_new) {
      refuse("{} and {} both name {}; give each a file of its own", other->second, flag,
             path.string());
    }
    // A dangling symlink is fine, since nothing would be overwritten.
    if (!is_present(path)) return path;
    return claim_output({flag, path, overwrites_}, kind);
  }

  /// Returns whether the path holds an unrelated file, which --overwrite lets us truncate.
  bool claim_log(std::string_view flag, const Path& path, const FileKind& kind) {
    claim(flag, path, kind);
    std::error_code ignored;
    return overwrites_ && !is_stream(path) && std::filesystem::is_regular_file(path, ignored) &&
           !kind.matches(MappedFile(path).bytes());
  }

 private:
  bool overwrites_;
  std::map<Path, std::string_view> flags_;
};

}  // namespace

void claim_run_outputs(MonitorSettings& settings) {
  RunOutputs outputs(settings.overwrites);
  const bool empties_metrics =
      outputs.claim_log("--metrics-file", settings.metrics_file, kMetricsFileKind);
  if (ProfileSettings& profile = settings.profile; profile.is_on)
    profile.file = outputs.claim("--profile-file", profile.file, kProfileKind);
  DeepSpeedReports& reports = settings.deepspeed;
  if (reports.profile_step) {
    reports.profile_file =
        outputs.claim("--flops-profile-file", reports.profile_file, kFlopsProfileKind);
  }
  std::error_code ignored;
  std::vector<Path> foreign_tables;
  for (const Path& file : std::filesystem::directory_iterator(reports.csv_folder, ignored)) {
    if (file.filename().string().starts_with("Train_Samples_") && file.extension() == ".csv" &&
        outputs.claim_log("--ds-csv-dir", file, kCsvLogKind))
      foreign_tables.push_back(file);
  }
  // Done last, so that a refusal changes nothing. The user did not name the CSV files, so they are
  // moved aside instead of truncated.
  if (empties_metrics) std::filesystem::resize_file(settings.metrics_file, 0);
  for (const Path& file : foreign_tables) truncate_with_backup(file, 0);
}

}  // namespace megalith
