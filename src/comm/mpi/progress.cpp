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
void pause(ProgressThread::Clock::duration idle) {
  if (idle < 200us) return std::this_thread::yield();
  std::this_thread::sleep_for(std::min<ProgressThread::Clock::duration>(idle / 16, 2ms));
}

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

ProgressThread::ProgressThread() : scratch_(reserve_host_memory, 16 * kMiB) {}

void ProgressThread::add(Task& task) { tasks_.push_back(&task); }

void ProgressThread::finish(const Task& task) {
  wait_until([&] { return has_finished(task); });
}

void ProgressThread::abandon(const Task& task) noexcept {
  try {
    if (is_stranded_ || wait_until([&] { return has_finished(task); }, Clock::now() + kPatience)) {
      return;
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): an earlier error is on its way
  }
  is_stranded_ = true;
}

bool ProgressThread::poll() {
  expect(!is_stranded_, "no transfer follows one that was abandoned");
  bool got_further = false;
  for (auto task = tasks_.begin(); task != tasks_.end();) {
    const Advance advance = (*task)->advance();
    got_further |= advance != Advance::kNone;
    task = advance == Advance::kFinished ? tasks_.erase(task) : task + 1;
  }
  return got_further;
}

bool ProgressThread::wait_until(const std::function<bool()>& is_over, Clock::time_point deadline) {
  for (Clock::time_point idle_since = Clock::now(); !is_over();) {
    const bool got_further = poll();
    const Clock::time_point now = Clock::now();
    if (got_further) {
      idle_since = now;
    } else if (now > deadline) {
      return is_over();
    } else {
      pause(now - idle_since);
    }
  }
  return true;
}

bool ProgressThread::has_finished(const Task& task) const {
  return std::ranges::find(tasks_, &task) == tasks_.end();
}

}  // namespace megalith
