// DeepSpeed's comms logger. It counts the messages of every link that is created while it exists,
// and times how long the device waits for them. Time that overlaps with computation is not counted.
#pragma once

#include <map>
#include <string>
#include <utility>

#include "comm/world.h"
#include "device/stopwatch.h"

namespace megalith {

/// It must outlive those links.
class TrafficLog {
 public:
  TrafficLog(World& world, Device& device);
  TrafficLog(const TrafficLog&) = delete;
  TrafficLog& operator=(const TrafficLog&) = delete;
  ~TrafficLog();

  /// Synchronizes with the device, so call it where the device is idle anyway.
  void settle() { stopwatch_->synchronize(); }

  /// A row for each kind of message and size of group, up to the last settle().
  std::string table() const;

 private:
  class LoggedLink;
  class LoggedTransfer;

  struct Row {
    int64_t calls = 0;
    int64_t bytes = 0;
    double waited_seconds = 0;
  };

  World& world_;
  Transport plain_;
  std::unique_ptr<Stopwatch> stopwatch_;
  std::map<std::pair<Collective, int>, Row> rows_;
};

}  // namespace megalith
