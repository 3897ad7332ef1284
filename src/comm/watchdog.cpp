#include "comm/watchdog.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <sstream>
#include <utility>

namespace megalith {
namespace {

// A letter's first character. An empty letter is the last of a rank that leaves in order.
constexpr char kHeartbeat = 'h';  // Then the numbers of an Idleness.
constexpr char kVerdict = 'v';    // Then the digit of a status, and a message.

constexpr double kHastyNap = 0.002;

/// For the speaker to end the job, and for each step of doing so.
constexpr double kSecondsToEnd = 5;

double seconds_between_beats(double timeout) { return std::min(timeout / 20, 0.25); }

/// The last part of the timeout is kept for ending the job.
double seconds_kept(double timeout) { return std::min(timeout / 4, 30.0); }

}  // namespace

Watchdog::Watchdog(Heartbeat& pulse, std::unique_ptr<ControlChannel> mailbox, int rank,
                   std::vector<std::string> hosts)
    : pulse_(pulse),
      mailbox_(std::move(mailbox)),
      rank_(rank),
      hosts_(std::move(hosts)),
      signs_(pulse) {
  if (rank > 0) neighbours_.push_back({.rank = (rank - 1) / 2});
  for (const int child : {2 * rank + 1, 2 * rank + 2}) {
    if (child < std::ssize(hosts_)) neighbours_.push_back({.rank = child});
  }
  thread_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
}

Watchdog::~Watchdog() {
  stop_watching();
  for (const Neighbour& neighbour : neighbours_) mailbox_->send(neighbour.rank, "");
  for (read_letters();
       !std::ranges::all_of(neighbours_, &Neighbour::has_left) || !mailbox_->has_sent_all();
       read_letters()) {
    clock_.sleep(kHastyNap);
  }
}

void Watchdog::end_all(const Failure& failure) {
  stop_watching();
  report(failure, 0);
}

void Watchdog::watch(const std::stop_token& stop) {
  double nap = 0;
  for (double next_beat = 0; clock_.sleep(nap, stop);) {
    const double timeout = pulse_.timeout_seconds();
    if (clock_.seconds() >= next_beat) {
      beat();
      next_beat = clock_.seconds() + seconds_between_beats(timeout);
    }
    read_letters();
    judge();
    // A late heartbeat may be queued behind tensors, which move only while the transport is called.
    nap = seconds_between_beats(timeout) / (silent_for(timeout / 4) != nullptr ? 10 : 1);
  }
}

void Watchdog::stop_watching() {
  thread_.request_stop();
  thread_.join();
}

void Watchdog::beat() {
  const auto [has_worked, has_run] = signs_.look();
  const bool gets_on = has_worked || pulse_.is_excused();
  if (gets_on) worked_at_ = clock_.seconds();
  if (gets_on || has_run) ran_at_ = clock_.seconds();
  const auto [least, most, first_to_stop] = idleness();
  const std::string text = fmt::format("{}{} {} {}", kHeartbeat, least, most, first_to_stop);
  for (const Neighbour& neighbour : neighbours_) mailbox_->send(neighbour.rank, text);
}

void Watchdog::read_letters() {
  const std::optional<std::vector<Letter>> letters = mailbox_->collect();
  if (!letters) return;
  listened_at_ = clock_.seconds();
  for (const auto& [sender, text] : *letters) {
    if (text.starts_with(kVerdict)) announce({text[1] - '0', text.substr(2)});
    Neighbour& neighbour = *std::ranges::find(neighbours_, sender, &Neighbour::rank);
    neighbour.heard_at = listened_at_;
    neighbour.has_left = text.empty();
    if (neighbour.has_left) continue;
    auto& [least, most, first_to_stop] = neighbour.idleness;
    std::istringstream(text.substr(1)) >> least >> most >> first_to_stop;
  }
}

Watchdog::Idleness Watchdog::idleness() const {
  const double own = clock_.seconds() - worked_at_;
  Idleness all{.least = own, .most = own, .first_to_stop = rank_};
  for (const Neighbour& child : neighbours_) {
    if (child.rank < rank_) continue;
    all.least = std::min(all.least, child.idleness.least);
    const double most = child.idleness.most + clock_.seconds() - child.heard_at;
    if (most > all.most) all = {all.least, most, child.idleness.first_to_stop};
  }
  return all;
}

const Watchdog::Neighbour* Watchdog::silent_for(double seconds) const {
  const auto silent = std::ranges::find_if(neighbours_, [&](const Neighbour& neighbour) {
    return !neighbour.has_left && listened_at_ - neighbour.heard_at > seconds;
  });
  return silent == neighbours_.end() ? nullptr : &*silent;
}

void Watchdog::judge() {
  const double kept = seconds_kept(pulse_.timeout_seconds());
  const double limit = pulse_.timeout_seconds() - kept;
  const auto lasting = [&](const char* fault) {
    return fmt::format("{} for {:g} s", fault, limit);
  };
  if (const std::string fault = pulse_.transport_fault(); !fault.empty())
    accuse(rank_, fault, false);
  if (const Neighbour* silent = silent_for(limit)) {
    accuse(silent->rank, lasting("is frozen, dead or cut off: it has been silent"));
  }
  if (clock_.seconds() - listened_at_ > limit) accuse(rank_, lasting("has been stuck in MPI"));
  if (pulse_.during().empty()) return;
  if (clock_.seconds() - ran_at_ > limit) {
    accuse(rank_, lasting("is stuck, perhaps on a file: it has not computed, read or written"));
  }
  // Later than the others, which know the cause.
  if (const Idleness job = idleness(); rank_ == 0 && job.least > limit + kept / 2) {
    accuse(job.first_to_stop,
           lasting("was the first to stop, and all ranks have waited on each other or on a GPU"));
  }
}

/// No rank gets past the collective that another has missed, so this one's activity stands for all.
void Watchdog::accuse(int rank, const std::string& fault, bool is_timeout) {
  const std::string during = pulse_.during();
  std::string message =
      with_activity(fmt::format("rank {} on {} {}", rank, hosts_.at(rank), fault), during);
  if (is_timeout && !during.empty()) message += "; --distributed-timeout-minutes sets this limit";
  report({1, message}, rank == 0 && rank_ != 0 ? 1 : 0);
}

void Watchdog::report(const Failure& failure, int speaker) {
  pulse_.dismiss_witness();
  if (speaker != rank_ &&
      mailbox_->send(speaker, fmt::format("{}{}{}", kVerdict, failure.status, failure.message))) {
    for (AwakeClock waited; waited.seconds() < kSecondsToEnd; waited.sleep(10 * kHastyNap)) {
      read_letters();
    }
  }
  announce(failure);
}

void Watchdog::announce(const Failure& failure) {
  // The log, the file system and the launcher may each be what hangs.
  const Deadline to_exit(2 * kSecondsToEnd, [&] { _exit(failure.status); });
  {
    const Deadline to_abort(kSecondsToEnd, [&] { mailbox_->abort(failure.status); });
    pulse_.dismiss_witness();
    print_error(failure.message);
    pulse_.write_obituary(failure.message);
    // A launcher that is told to abort drops the output that it has not passed on yet.
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
  }
  mailbox_->abort(failure.status);
  _exit(failure.status);
}

}  // namespace megalith
