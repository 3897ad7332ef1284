// A place that charts go to. Each is fed by a thread of its own, so that one which fails, is slow
// or hangs costs the run a warning and nothing else.
#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "monitor/records.h"

namespace megalith {

enum class ChartAxis { kIterations, kSamples, kTokens };

struct ChartPoint {
  std::string tag;
  double value = 0;
  ChartAxis axis = ChartAxis::kIterations;
};

struct ChartUpdate {
  Moment moment;
  std::vector<ChartPoint> points;

  int64_t step(ChartAxis axis) const;
};

/// Its members may wait, and may throw, after which none is called again.
class Sink {
 public:
  virtual ~Sink() = default;

  virtual void open() = 0;
  virtual void add(const ChartUpdate& update) = 0;
  virtual void close(RunStatus /*status*/) {}

  /// Called from another thread, once the run has waited long enough.
  virtual void give_up() {}
};

class SinkThread {
 public:
  /// `name` is for warnings.
  SinkThread(std::string name, std::unique_ptr<Sink> sink, std::chrono::duration<double> patience);
  SinkThread(const SinkThread&) = delete;
  SinkThread& operator=(const SinkThread&) = delete;

  /// Waits for the sink to close, as long as the patience lasts.
  ~SinkThread();

  /// Never waits. A sink that is far behind loses the update.
  void add(ChartUpdate update);
  void close(RunStatus status);

 private:
  struct Shared;

  std::shared_ptr<Shared> shared_;  // A thread that hangs outlives this object.
  std::chrono::duration<double> patience_;
  bool has_dropped_ = false;
};

}  // namespace megalith
