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
  /// A tape that does not record lets every activation go at once: evaluation and generation.
  explicit Tape(bool records) : records_(records) {}

  /// False too while a region runs for the first time.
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

  /// Keeps such work for run_held_back(), which an op calls while it has a collective in flight, or
  /// else for the end of backward(). That returns whether it ran any: none if the tape defers.
  void hold_back(std::function<void()> work) { deferred_.push_back(std::move(work)); }
  bool run_held_back();

  using Region = std::function<Values(const Values&)>;

  /// Runs `region` keeping only its inputs, and again before its backward pass. No bit changes.
  /// Regions may nest.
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
