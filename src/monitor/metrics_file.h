// The metrics file: JSON Lines, each written as it happens, and appended to across resumes.
#pragma once

#include <cstdio>
#include <memory>
#include <string>
#include <string_view>

#include "base/json.h"
#include "monitor/layer_records.h"
#include "monitor/records.h"

namespace megalith {

class MetricsFile {
 public:
  /// Refuses a path that cannot be written. If the file is not empty, drops any partial last line
  /// and appends a `restart` event with the iteration from which this job continues.
  MetricsFile(Path path, int64_t iteration);

  void add(const IterationRecord& record);
  void add(const EvaluationRecord& record);
  void add(const TaskRecord& record);

  /// Also writes the `restart` event of the rollback.
  void add(const SpikeRecord& record);

  void add(const LayerNormsRecord& record);
  void add(const DiagnosisRecord& record);

  /// Records that the job skipped a damaged checkpoint or tracker file.
  void add_damage(const Path& path, std::string_view problem);

  /// `reason` says why the run paused or failed.
  void end(RunStatus status, int64_t iteration, std::string_view reason);

 private:
  /// A failed write is reported once and does not stop the run. It is retried with the next line.
  void write(const nlohmann::ordered_json& line);

  void mark_restart(int64_t iteration);

  Path path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
  std::string unwritten_;
  bool has_failed_ = false;
};

/// What add() writes.
nlohmann::ordered_json metrics_line(const IterationRecord& record);
nlohmann::ordered_json metrics_line(const EvaluationRecord& record);

/// What end() writes for a failure, without its line break, for another process to add.
std::string failed_run_line(int64_t iteration, std::string_view reason);

/// Calls fsync, so that the lines written so far survive a crash of the host. It is thread-safe and
/// never throws.
void sync_metrics_file(const Path& path);

}  // namespace megalith
