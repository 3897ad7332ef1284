// The progress engine. MPI moves data only inside its own calls, so a wait here advances every
// transfer of this process: a rank that waits for one may be blocking its peers in another.
#pragma once

#include <mpi.h>

#include <atomic>
#include <chrono>
#include <functional>
#include <mutex>
#include <vector>

#include "comm/heartbeat.h"
#include "device/arena.h"

namespace megalith {

/// Throws "MPI cannot <action>: ..." unless the status is MPI_SUCCESS.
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

  /// It reports its waits and its progress to the heartbeat.
  explicit MpiProgress(Heartbeat& heartbeat);

  /// The watchdog's thread calls MPI too, so every call needs this lock. Tasks and the
  /// conditions of waits run with it held.
  using Lock = std::unique_lock<std::timed_mutex>;
  Lock lock() { return Lock(mutex_); }

  /// The result does not own the lock if that is not free within 100 ms.
  Lock try_lock();

  /// How long a failed rank waits to see whether the others have failed too.
  Clock::time_point failure_deadline() const;

  /// Advances the task from now on, until it has finished. It needs the lock.
  void add(Task& task);

  /// Waits until the task has finished.
  void finish(const Task& task);

  /// For a task that is dropped after a failure. If it cannot be finished soon, MPI is left
  /// broken: it holds addresses that are about to be freed, so the only safe call is MPI_Abort.
  void abandon(const Task& task) noexcept;
  bool is_broken() const { return is_broken_; }

  /// Advances every task. Returns whether any made progress.
  bool poll();

  /// Polls until `is_done`, yielding the core in between. Returns false on a timeout.
  bool wait_until(const std::function<bool()>& is_done,
                  Clock::time_point deadline = Clock::time_point::max());

  /// Host memory for temporary receive buffers.
  Arena& scratch() { return scratch_; }

 private:
  bool has_finished(const Task& task) const;

  Heartbeat& heartbeat_;
  std::timed_mutex mutex_;
  std::vector<Task*> tasks_;
  std::atomic<bool> is_broken_ = false;
  Arena scratch_;
};

}  // namespace megalith
