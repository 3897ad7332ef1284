// MPI moves data only inside its own calls. MpiProgress makes them, for every exchange of this
// process at once: a rank that waits for one exchange may be holding up its peers in another.
#pragma once

#include <mpi.h>

#include <atomic>
#include <chrono>
#include <functional>
#include <mutex>
#include <vector>

#include "comm/pulse.h"
#include "device/arena.h"

namespace megalith {

/// Throws "MPI cannot <action>: ..." unless all is well.
void check_mpi(int status, const char* action);

/// Whether the request is complete.
bool test(MPI_Request& request);

enum class Advance { kNone, kSome, kFinished };

class MpiProgress {
 public:
  using Clock = std::chrono::steady_clock;

  class Task {
   public:
    virtual ~Task() = default;

    /// Does what can be done without waiting.
    virtual Advance advance() = 0;
  };

  /// It shows its waits and its progress on the pulse.
  explicit MpiProgress(Heartbeat& pulse);

  /// The watchdog's thread calls MPI too, so every call needs the turn. Tasks and the conditions of
  /// waits have it already.
  using Turn = std::unique_lock<std::timed_mutex>;
  Turn take_turn() { return Turn(mutex_); }

  /// It is false if the turn does not come soon.
  Turn try_turn();

  /// Until when a rank that has failed waits to see whether the others fail with it.
  Clock::time_point end_of_patience() const;

  /// Advances the task from now on, until it has finished.
  void add(Task& task);
  void finish(const Task& task);

  /// For a task that is dropped after a failure. If it cannot be finished soon, this rank is
  /// stranded: MPI holds addresses that are about to be freed, and may only be told to abort.
  void abandon(const Task& task) noexcept;
  bool is_stranded() const { return is_stranded_; }

  /// Advances every task. Returns whether any got further.
  bool poll();

  /// Polls until `is_over`, and leaves the core to others meanwhile. False if time ran out.
  bool wait_until(const std::function<bool()>& is_over,
                  Clock::time_point deadline = Clock::time_point::max());

  /// Host memory for data in passing.
  Arena& scratch() { return scratch_; }

 private:
  bool has_finished(const Task& task) const;

  Heartbeat& pulse_;
  std::timed_mutex mutex_;
  std::vector<Task*> tasks_;
  std::atomic<bool> is_stranded_ = false;
  Arena scratch_;
};

}  // namespace megalith
