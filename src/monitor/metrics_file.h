// The metrics file: JSON Lines, each written as it happens, and appended to across resumes.
#pragma once

#include <cstdio>
#include <memory>
#include <string_view>

#include "base/json.h"
#include "monitor/records.h"

namespace megalith {

class MetricsFile {
 public:
  /// Refuses a path that cannot be written, or a file that holds something else. If the file has
  /// lines already, a `restart` event says after which iteration the new ones go on.
  MetricsFile(Path path, int64_t iteration);

  void add(const IterationRecord& record);
  void add(const EvaluationRecord& record);

  /// `reason` says why the run paused or failed.
  void end(RunStatus status, int64_t iteration, std::string_view reason);

 private:
  /// A failed write is reported once, and does not stop the run.
  void write(const nlohmann::ordered_json& line);

  Path path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
  bool has_failed_ = false;
};

}  // namespace megalith
