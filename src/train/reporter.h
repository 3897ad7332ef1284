// Collects the requested measurements from all ranks and passes them to rank 0's monitor. All ranks
// must make the same calls. It does not affect training.
#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "comm/traffic_log.h"
#include "monitor/layer_records.h"
#include "train/job.h"

namespace megalith {

class Monitor;
struct SpikeRecord;

class Reporter {
 public:
  /// Keeps references to all arguments. `traffic` may be null.
  Reporter(Device& device, Mesh& mesh, const Job& job, Trainer& trainer, TrafficLog* traffic);
  ~Reporter();

  void print(std::string_view line);
  void milestone(std::string_view event);

  /// Fills in the times of the phases, this rank's memory, and the statistics of the model.
  void add(IterationRecord record);
  void add(const EvaluationRecord& record);
  void add(const TaskRecord& record);
  void add(const SpikeRecord& record);
  void add(const LayerNormsRecord& record);
  void add(const DiagnosisRecord& record);

  void end_training();

  /// Not collective: a single rank may call it.
  void end(RunStatus status, std::string_view reason = {});

 private:
  void add_statistics(IterationRecord& record) const;
  void report_timers(const IterationRecord& record);
  void report_memory(int64_t iteration);

  Device& device_;
  Mesh& mesh_;
  const MonitorSettings& settings_;
  Trainer& trainer_;
  TrafficLog* traffic_;
  std::unique_ptr<Monitor> monitor_;
  PhaseTimes phase_totals_;  // Since the last log line.
  int64_t timed_iterations_ = 0;
  bool has_reported_memory_ = false;
};

}  // namespace megalith
