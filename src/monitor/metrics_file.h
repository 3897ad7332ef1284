// The metrics file: JSON Lines, each written as it happens, and appended to across resumes.
#pragma once

#include <cstdio>
#include <memory>
#include <string>
#include <string_view>

#include "base/json.h"
#include "monitor/records.h"

namespace megalith {

class MetricsFile {
 public:
  /// Refuses a path that cannot be written, or a file that holds something else. If the file has
  /// lines already, a `restart` event says after which iteration the new ones go on; what a kill
  /// left of a last line is dropped.
  MetricsFile(Path path, int64_t iteration);

  void add(const IterationRecord& record);
  void add(const EvaluationRecord& record);

  /// And the `restart` that follows.
  void add(const SpikeRecord& record);

  /// The job has passed over the checkpoint at `path`, or the file that names the latest.
  void add_damage(const Path& path, std::string_view problem);

  /// `reason` says why the run paused or failed.
  void end(RunStatus status, int64_t iteration, std::string_view reason);

 private:
  /// A failed write is reported once, does not stop the run, and is made up for with the next line.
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

/// Makes the lines that have been written so far outlast a failure of the host. Any thread may call
/// it, and it cannot fail.
void sync_metrics_file(const Path& path);

}  // namespace megalith
