#include "monitor/sink.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "base/error.h"

namespace megalith {
namespace {

/// Some tens of megabytes.
constexpr size_t kMaxWaiting = 10'000;

}  // namespace

int64_t ChartUpdate::step(ChartAxis axis) const {
  if (axis == ChartAxis::kIterations) return position.iteration;
  return axis == ChartAxis::kSamples ? position.samples : position.tokens;
}

struct SinkThread::Shared {
  std::string name;
  std::unique_ptr<Sink> sink;

  std::mutex mutex;
  std::condition_variable changed;
  std::deque<ChartUpdate> waiting;
  std::optional<RunStatus> status;
  bool is_finished = false;

  /// Returns nullopt once the run has ended and the queue is empty.
  std::optional<ChartUpdate> next() {
    std::unique_lock lock(mutex);
    changed.wait(lock, [&] { return !waiting.empty() || status; });
    if (waiting.empty()) return std::nullopt;
    ChartUpdate update = std::move(waiting.front());
    waiting.pop_front();
    return update;
  }

  void work() {
    std::string failure;
    try {
      sink->open();
      while (const std::optional<ChartUpdate> update = next()) sink->add(*update);
      sink->close(status.value_or(RunStatus::kFailed));
    } catch (const std::exception& error) {
      failure = error.what();
    }
    const std::scoped_lock lock(mutex);
    if (!failure.empty() && !is_finished)
      note("warning: training continues without {}: {}", name, failure);
    is_finished = true;
    changed.notify_all();
  }
};

SinkThread::SinkThread(std::string name, std::unique_ptr<Sink> sink,
                       std::chrono::duration<double> timeout)
    : shared_(std::make_shared<Shared>()), timeout_(timeout) {
  shared_->name = std::move(name);
  shared_->sink = std::move(sink);
  std::thread([shared = shared_] { shared->work(); }).detach();
}

SinkThread::~SinkThread() {
  close(RunStatus::kFailed);
  std::unique_lock lock(shared_->mutex);
  if (shared_->changed.wait_for(lock, timeout_, [&] { return shared_->is_finished; })) return;
  note("warning: {} has not finished after {} s, so its last points may be missing", shared_->name,
       timeout_.count());
  shared_->is_finished = true;
  shared_->sink->cancel();
}

void SinkThread::add(ChartUpdate update) {
  const std::scoped_lock lock(shared_->mutex);
  if (shared_->is_finished) return;
  if (shared_->waiting.size() < kMaxWaiting) {
    shared_->waiting.push_back(std::move(update));
    shared_->changed.notify_all();
  } else if (!std::exchange(has_dropped_, true)) {
    note("warning: {} cannot keep up, so points are dropped from iteration {} on", shared_->name,
         update.position.iteration);
  }
}

void SinkThread::close(RunStatus status) {
  const std::scoped_lock lock(shared_->mutex);
  if (!shared_->status) shared_->status = status;
  shared_->changed.notify_all();
}

}  // namespace megalith
