#include "comm/mpi/progress.h"

#include <algorithm>
#include <array>
#include <thread>

#include "base/error.h"
#include "base/integers.h"
#include "comm/host_memory.h"

namespace megalith {
namespace {

using namespace std::chrono_literals;

/// Most waits are short, and even the shortest sleep takes about 0.1 ms. Longer ones are slept
/// through in steps that overshoot by a sixteenth at most, so that ranks can share a core.
void pause(MpiProgress::Clock::duration idle) {
  if (idle < 200us) return std::this_thread::yield();
  std::this_thread::sleep_for(std::min<MpiProgress::Clock::duration>(idle / 16, 2ms));
}

class Waiting {
 public:
  explicit Waiting(Heartbeat& pulse) : pulse_(pulse) {
    pulse_.tick();
    pulse_.set_waiting(true);
  }
  Waiting(const Waiting&) = delete;
  Waiting& operator=(const Waiting&) = delete;
  ~Waiting() { pulse_.set_waiting(false); }

 private:
  Heartbeat& pulse_;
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

MpiProgress::MpiProgress(Heartbeat& pulse)
    : pulse_(pulse), scratch_(reserve_host_memory, 16 * kMiB) {}

MpiProgress::Turn MpiProgress::try_turn() { return {mutex_, 100ms}; }

MpiProgress::Clock::time_point MpiProgress::end_of_patience() const {
  // A rank may wait twice, and must still be heard before the watchdog takes it for a deadlock.
  const std::chrono::duration<double> patience(std::min(5.0, pulse_.timeout_seconds() / 4));
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(patience);
}

void MpiProgress::add(Task& task) { tasks_.push_back(&task); }

void MpiProgress::finish(const Task& task) {
  wait_until([&] { return has_finished(task); });
}

void MpiProgress::abandon(const Task& task) noexcept {
  try {
    if (is_stranded_ || wait_until([&] { return has_finished(task); }, end_of_patience())) {
      return;
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): an earlier error is on its way
  }
  const Turn turn = take_turn();
  is_stranded_ = true;
}

bool MpiProgress::poll() {
  expect(!is_stranded_, "no transfer follows one that was abandoned");
  const Turn turn = take_turn();
  bool got_further = false;
  for (auto task = tasks_.begin(); task != tasks_.end();) {
    const Advance advance = (*task)->advance();
    got_further |= advance != Advance::kNone;
    task = advance == Advance::kFinished ? tasks_.erase(task) : task + 1;
  }
  if (got_further) pulse_.tick();
  return got_further;
}

bool MpiProgress::wait_until(const std::function<bool()>& is_over, Clock::time_point deadline) {
  const Waiting waiting(pulse_);
  const auto has_ended = [&] {
    const Turn turn = take_turn();
    return is_over();
  };
  for (Clock::time_point idle_since = Clock::now(); !has_ended();) {
    const bool got_further = poll();
    const Clock::time_point now = Clock::now();
    if (got_further) {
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
