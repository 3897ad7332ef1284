// Orders the backward passes of ops and ends the lifetimes of what they saved.
//
// Every op calls record() exactly once, with a function that holds what it needs. The tape runs
// these last to first, and drops each as soon as it has run.
#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "tape/value.h"

namespace megalith {

class Tape {
 public:
  /// In evaluation and generation the tape does not record, so no activation is kept.
  explicit Tape(bool records) : records_(records) {}

  /// Also false while a region of recompute() runs for the first time.
  bool records() const { return records_; }

  /// `backward(gradient)` will get the gradient of `out`, if it has one.
  template <class Backward>
  void record(const Value& out, Backward backward) {
    record([slot = out.slot, backward = std::move(backward)]() mutable {
      if (Tensor gradient = slot->take()) backward(std::move(gradient));
    });
  }

  /// For an op that needs no gradient from later ones: a loss.
  void record(std::function<void()> backward);

  /// Runs everything that was recorded. If it `defers`, work that no other gradient depends on is
  /// left for run_deferred().
  void backward(bool defers = false);

  /// Runs work that no other gradient depends on, such as a weight gradient, now or when deferred.
  void run_or_defer(std::function<void()> work);
  void run_deferred();
  bool defers() const { return defers_; }

  /// Keeps such work for the next run_held_back(), or else for the end of backward().
  void hold_back(std::function<void()> work) { deferred_.push_back(std::move(work)); }

  /// An op calls this while it has a collective in flight. Returns whether there was work to run.
  /// A tape that defers runs none.
  bool run_held_back();

  using Region = std::function<Values(const Values&)>;

  /// Activation recomputation: runs `region` keeping only its inputs, and runs it again before its
  /// backward pass. The results are bitwise the same. Regions may nest.
  Values recompute(Device& device, const Values& inputs, Region region);

  /// False in the last op of a region that is being run again, whose result nobody will read. That
  /// op need only compute what it saves.
  bool needs_result() const { return ops_ + 1 != end_of_replay_; }

  /// Whether a region is being run again, so that an op must not add to a total a second time.
  bool is_replaying() const { return ops_ < end_of_replay_; }

 private:
  void unwind_to(size_t size);

  bool records_;
  bool defers_ = false;
  std::vector<std::function<void()>> nodes_;
  std::vector<std::function<void()>> deferred_;
  int64_t ops_ = 0;  // Calls of record() so far.
  int64_t end_of_replay_ = 0;
};

}  // namespace megalith
