// Routes chart points to TensorBoard, Weights & Biases and DeepSpeed's CSV files.
#pragma once

#include <deque>
#include <set>
#include <span>
#include <vector>

#include "monitor/layer_records.h"
#include "monitor/monitor_settings.h"
#include "monitor/records.h"
#include "monitor/sink.h"

namespace megalith {

using ChartPoints = std::vector<ChartPoint>;

class Dashboards {
 public:
  Dashboards(MonitorSettings settings, RunInfo run, const RunStart& start);

  void add(const IterationRecord& record);

  // These belong to the last iteration.
  void add(const EvaluationRecord& record);
  void add(const TaskRecord& record);
  void add(const JobTimes& times);
  void add(const LayerNormsRecord& record);
  void add_iteration_time(double seconds);

  /// The destructor then waits for the sinks, for a limited time.
  void end(RunStatus status);

 private:
  void open_wandb(const RunStart& start);
  void send(std::deque<SinkThread>& sinks, const ChartPoints& points);
  void send_megatron_points(const ChartPoints& points);

  MonitorSettings settings_;
  RunInfo run_;
  RunPosition position_;
  std::set<std::string> evaluated_;  // The splits and corpora already charted at this position.
  std::deque<SinkThread> tensorboard_;
  std::deque<SinkThread> wandb_;
  std::deque<SinkThread> deepspeed_;
};

}  // namespace megalith
