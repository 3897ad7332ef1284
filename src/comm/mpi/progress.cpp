#include "comm/mpi/progress.h"

#include <algorithm>
#include <array>
#include <thread>

#include "base/error.h"
#include "base/integers.h"
#include "comm/transport.h"

namespace megalith {
namespace {

using namespace std::chrono_literals;

/// Most waits are short, and even the shortest sleep takes about 0.1 ms. Longer waits sleep, so
/// that ranks can share a core, in steps that overshoot by at most a sixteenth.
void pause(MpiProgress::Clock::duration idle) {
  if (idle < 200us) return std::this_thread::yield();
  std::this_thread::sleep_for(std::min<MpiProgress::Clock::duration>(idle / 16, 2ms));
}

class Waiting {
 public:
  explicit Waiting(Heartbeat& heartbeat) : heartbeat_(heartbeat) {
    heartbeat_.tick();
    heartbeat_.set_waiting(true);
  }
  Waiting(const Waiting&) = delete;
  Waiting& operator=(const Waiting&) = delete;
  ~Waiting() { heartbeat_.set_waiting(false); }

 private:
  Heartbeat& heartbeat_;
};

}  // namespace

void check_mpi(int status, const char* action) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> reason{};
  int length = 0;
  MPI_Error_string(status, reason.data(), &length);
  fail("MPI cannot {}: {}", action, reason.data());
}

bool test(MPI_Request& request) {
  int is_complete = 0;
  check_mpi(MPI_Test(&request, &is_complete, MPI_STATUS_IGNORE), "complete a transfer");
  return is_complete != 0;
}

MpiProgress::MpiProgress(Heartbeat& heartbeat)
    : heartbeat_(heartbeat), scratch_(reserve_host_memory, 16 * kMiB) {}

MpiProgress::Lock MpiProgress::try_lock() { return {mutex_, 100ms}; }

MpiProgress::Clock::time_point MpiProgress::failure_deadline() const {
  // A rank may wait twice, and must still report its failure before the watchdog sees a deadlock.
  const std::chrono::duration<double> grace(std::min(5.0, heartbeat_.timeout_seconds() / 4));
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(grace);
}

void MpiProgress::add(Task& task) { tasks_.push_back(&task); }

void MpiProgress::finish(const Task& task) {
  wait_until([&] { return has_finished(task); });
}

void MpiProgress::abandon(const Task& task) noexcept {
  try {
    if (is_broken_ || wait_until([&] { return has_finished(task); }, failure_deadline())) {
      return;
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): an earlier error is on its way
  }
  const Lock held = lock();
  is_broken_ = true;
}

bool MpiProgress::poll() {
  expect(!is_broken_, "no transfer follows one that was abandoned");
  const Lock held = lock();
  bool progressed = false;
  for (auto task = tasks_.begin(); task != tasks_.end();) {
    const Advance advance = (*task)->advance();
    progressed |= advance != Advance::kNone;
    task = advance == Advance::kFinished ? tasks_.erase(task) : task + 1;
  }
  if (progressed) heartbeat_.tick();
  return progressed;
}

bool MpiProgress::wait_until(const std::function<bool()>& is_done, Clock::time_point deadline) {
  const Waiting waiting(heartbeat_);
  const auto has_ended = [&] {
    const Lock held = lock();
    return is_done();
  };
  for (Clock::time_point idle_since = Clock::now(); !has_ended();) {
    const bool progressed = poll();
    const Clock::time_point now = Clock::now();
    if (progressed) {
      idle_since = now;
    } else if (now > deadline) {
      return has_ended();
    } else {
      pause(now - idle_since);
    }
  }
  return true;
}

bool MpiProgress::has_finished(const Task& task) const {
  return std::ranges::find(tasks_, &task) == tasks_.end();
}

}  // namespace megalith
