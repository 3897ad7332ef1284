// TensorBoard, Weights & Biases and DeepSpeed's CSV files: which of them get which points, and
// when.
#pragma once

#include <deque>
#include <set>

#include "monitor/chart_tags.h"
#include "monitor/run_start.h"

namespace megalith {

class Dashboards {
 public:
  Dashboards(MonitorSettings settings, RunShape run, const RunStart& start);

  void add(const IterationRecord& record);

  // These belong to the last iteration.
  void add(const EvaluationRecord& record);
  void add(std::span<const RankTimes> ranks);
  void add_iteration_time(double seconds);

  /// The destructor then waits for the sinks, for a limited time.
  void end(RunStatus status);

 private:
  void open_wandb(const RunStart& start);
  void send(std::deque<SinkThread>& sinks, const ChartPoints& points);
  void send_megatrons(const ChartPoints& points);

  MonitorSettings settings_;
  RunShape run_;
  Moment moment_;
  std::set<std::string> evaluated_;  // At this moment.
  std::deque<SinkThread> tensorboard_;
  std::deque<SinkThread> wandb_;
  std::deque<SinkThread> deepspeed_;
};

}  // namespace megalith
