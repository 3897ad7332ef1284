#include "cluster/watchdog.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <sstream>
#include <utility>

#include "base/machine.h"

namespace megalith {
namespace {

// A message starts with a tag. An empty message is the last from a rank that shuts down normally.
constexpr char kHeartbeatTag = 'h';  // Followed by an IdleTime and the sender's host.
constexpr char kFailureTag = 'v';    // Followed by a one-digit exit status and the text.

constexpr double kPollSeconds = 0.002;

/// The time allowed for another rank to abort the job, and for each step of aborting it.
constexpr double kAbortSeconds = 5;

double seconds_between_beats(double timeout) { return std::min(timeout / 20, 0.25); }

/// The last part of the timeout is reserved for aborting the job.
double abort_reserve(double timeout) { return std::min(timeout / 4, 30.0); }

void append_to_failure_log(const RankState& state, std::string_view reason) {
  const auto& [file, line] = state.failure_log;
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(file, ignored)) return;
  std::ofstream(file, std::ios::app) << line(state.iteration, reason) + '\n';
}

}  // namespace

Watchdog::Watchdog(const Heartbeat& heartbeat, DeathReporter& reporter,
                   std::unique_ptr<ControlChannel> channel, int rank, int ranks)
    : heartbeat_(heartbeat),
      reporter_(reporter),
      channel_(std::move(channel)),
      own_{rank, host_name()},
      monitor_(heartbeat) {
  if (rank > 0) neighbours_.emplace_back().rank = (rank - 1) / 2;
  for (const int child : {2 * rank + 1, 2 * rank + 2}) {
    if (child < ranks) neighbours_.emplace_back().rank = child;
  }
  thread_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
}

Watchdog::~Watchdog() {
  stop_watching();
  for (const Neighbour& neighbour : neighbours_) channel_->send(neighbour.rank, "");
  for (receive_messages();
       !std::ranges::all_of(neighbours_, &Neighbour::has_left) || !channel_->has_sent_all();
       receive_messages()) {
    clock_.sleep(kPollSeconds);
  }
}

void Watchdog::abort_job(const Failure& failure) {
  stop_watching();
  report(failure, 0);
}

void Watchdog::watch(const std::stop_token& stop) {
  double interval = 0;
  for (double next_beat = 0; clock_.sleep(interval, stop);) {
    const double timeout = heartbeat_.timeout_seconds();
    if (clock_.seconds() >= next_beat) {
      send_heartbeat();
      next_beat = clock_.seconds() + seconds_between_beats(timeout);
    }
    receive_messages();
    check_for_faults();
    // A late heartbeat may be queued behind tensors, which move only while the transport is called.
    interval = seconds_between_beats(timeout) / (silent_for(timeout / 4) != nullptr ? 10 : 1);
  }
}

void Watchdog::stop_watching() {
  thread_.request_stop();
  thread_.join();
}

void Watchdog::send_heartbeat() {
  const auto [has_worked, has_run] = monitor_.sample();
  const bool progresses = has_worked || heartbeat_.is_exempt_from_timeout();
  if (progresses) worked_at_ = clock_.seconds();
  if (progresses || has_run) ran_at_ = clock_.seconds();
  const auto [shortest, longest, first_to_stop] = idle_time();
  const std::string text = fmt::format("{}{} {} {} {} {}", kHeartbeatTag, shortest, longest,
                                       first_to_stop.rank, first_to_stop.host, own_.host);
  for (const Neighbour& neighbour : neighbours_) channel_->send(neighbour.rank, text);
}

void Watchdog::receive_messages() {
  const std::optional<std::vector<ControlMessage>> messages = channel_->receive();
  if (!messages) return;
  listened_at_ = clock_.seconds();
  for (const auto& [sender, text] : *messages) {
    if (text.starts_with(kFailureTag)) print_and_abort({text[1] - '0', text.substr(2)});
    Neighbour& neighbour = *std::ranges::find(neighbours_, sender, &Neighbour::rank);
    neighbour.heard_at = listened_at_;
    neighbour.has_left = text.empty();
    if (neighbour.has_left) continue;
    auto& [shortest, longest, first_to_stop] = neighbour.idle_time;
    std::istringstream(text.substr(1)) >> shortest >> longest >> first_to_stop.rank >>
        first_to_stop.host >> neighbour.host;
  }
}

Watchdog::IdleTime Watchdog::idle_time() const {
  const double own = clock_.seconds() - worked_at_;
  IdleTime all{.shortest = own, .longest = own, .first_to_stop = own_};
  for (const Neighbour& child : neighbours_) {
    if (child.rank < own_.rank) continue;
    all.shortest = std::min(all.shortest, child.idle_time.shortest);
    const double longest = child.idle_time.longest + clock_.seconds() - child.heard_at;
    if (longest > all.longest) all = {all.shortest, longest, child.idle_time.first_to_stop};
  }
  return all;
}

const Watchdog::Neighbour* Watchdog::silent_for(double seconds) const {
  const auto silent = std::ranges::find_if(neighbours_, [&](const Neighbour& neighbour) {
    return !neighbour.has_left && listened_at_ - neighbour.heard_at > seconds;
  });
  return silent == neighbours_.end() ? nullptr : &*silent;
}

void Watchdog::check_for_faults() {
  const double reserve = abort_reserve(heartbeat_.timeout_seconds());
  const double limit = heartbeat_.timeout_seconds() - reserve;
  const auto lasting = [&](const char* fault) {
    return fmt::format("{} for {:g} s", fault, limit);
  };
  if (const std::string fault = heartbeat_.transport_fault(); !fault.empty())
    report_fault(own_, fault, /*is_timeout=*/false);
  if (const Neighbour* silent = silent_for(limit)) {
    report_fault(*silent, lasting("is frozen, dead or unreachable: it has been silent"));
  }
  if (clock_.seconds() - listened_at_ > limit) report_fault(own_, lasting("has been stuck in MPI"));
  if (!heartbeat_.state().activity) return;
  if (clock_.seconds() - ran_at_ > limit) {
    report_fault(own_,
                 lasting("is stuck, perhaps on a file: it has not computed, read or written"));
  }
  // This fires later than the checks above, whose messages name the cause.
  if (const IdleTime job = idle_time(); own_.rank == 0 && job.shortest > limit + reserve / 2) {
    report_fault(
        job.first_to_stop,
        lasting("was the first to stop, and all ranks have waited on each other or on a GPU"));
  }
}

/// No rank can pass a collective that another has missed, so all are in this rank's activity.
void Watchdog::report_fault(const RankOnHost& at_fault, const std::string& fault, bool is_timeout) {
  const std::string during = heartbeat_.state().during();
  std::string message =
      with_activity(fmt::format("rank {} on {} {}", at_fault.rank, at_fault.host, fault), during);
  if (is_timeout && !during.empty()) message += "; --distributed-timeout-minutes sets this limit";
  const int printing_rank = at_fault.rank == 0 && own_.rank != 0 ? 1 : 0;
  report({1, message}, printing_rank);
}

void Watchdog::report(const Failure& failure, int printing_rank) {
  reporter_.dismiss();
  if (printing_rank != own_.rank &&
      channel_->send(printing_rank,
                     fmt::format("{}{}{}", kFailureTag, failure.status, failure.message))) {
    for (AwakeClock waited; waited.seconds() < kAbortSeconds; waited.sleep(10 * kPollSeconds)) {
      receive_messages();
    }
  }
  print_and_abort(failure);
}

void Watchdog::print_and_abort(const Failure& failure) {
  // The log, the file system and the launcher may each hang too.
  const Deadline to_exit(2 * kAbortSeconds, [&] { _exit(failure.status); });
  {
    const Deadline to_abort(kAbortSeconds, [&] { channel_->abort(failure.status); });
    reporter_.dismiss();
    print_error(failure.message);
    append_to_failure_log(heartbeat_.state(), failure.message);
    // A launcher that is told to abort drops the output that it has not passed on yet.
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
  }
  channel_->abort(failure.status);
  _exit(failure.status);
}

}  // namespace megalith
