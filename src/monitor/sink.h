// Destinations for chart points. Each sink runs on its own thread, so one that fails, lags or hangs
// only causes a warning.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/files.h"
#include "monitor/monitor_settings.h"
#include "monitor/records.h"

namespace megalith {

enum class ChartAxis { kIterations, kSamples, kTokens };

struct ChartPoint {
  std::string tag;
  double value = 0;
  ChartAxis axis = ChartAxis::kIterations;
};

struct ChartUpdate {
  RunPosition position;
  std::vector<ChartPoint> points;

  int64_t step(ChartAxis axis) const;
};

/// Its methods may block or throw. After an exception, none is called again.
class Sink {
 public:
  virtual ~Sink() = default;

  virtual void open() = 0;
  virtual void add(const ChartUpdate& update) = 0;
  virtual void close(RunStatus /*status*/) {}

  /// Called from another thread when the timeout has expired.
  virtual void cancel() {}
};

class SinkThread {
 public:
  /// `name` is for warnings.
  SinkThread(std::string name, std::unique_ptr<Sink> sink, std::chrono::duration<double> timeout);
  SinkThread(const SinkThread&) = delete;
  SinkThread& operator=(const SinkThread&) = delete;

  /// Waits for the sink to close, up to the timeout.
  ~SinkThread();

  /// Never blocks. The update is dropped if the sink's queue is full.
  void add(ChartUpdate update);
  void close(RunStatus status);

 private:
  struct Shared;

  std::shared_ptr<Shared> shared_;  // A thread that hangs outlives this object.
  std::chrono::duration<double> timeout_;
  bool has_dropped_ = false;
};

/// A new event file, whose name ends with `suffix`. It leaves files with other endings alone.
std::unique_ptr<Sink> make_tensorboard_sink(Path folder, std::string suffix, RunStart start);

/// As DeepSpeed's CSV monitor: a file for each tag, with the consumed samples as its steps.
std::unique_ptr<Sink> make_csv_sink(Path folder, const RunStart& start);

/// Truncates the file to `kept` bytes, and appends the rest to a backup that dashboards ignore.
void truncate_with_backup(const Path& path, size_t kept);

/// Fails if there is no python3 on the PATH.
std::unique_ptr<Sink> make_wandb_sink(const WandbSettings& settings, const RunStart& start);

}  // namespace megalith
