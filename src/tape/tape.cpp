#include "tape/tape.h"

namespace megalith {

void Tape::record(std::function<void()> backward) {
  ++ops_;
  if (records_) nodes_.push_back(std::move(backward));
}

void Tape::backward(bool defers) {
  defers_ = defers;
  unwind_to(0);
  run_held_back();
}

void Tape::run_or_defer(std::function<void()> work) {
  if (!defers_) return work();
  deferred_.push_back(std::move(work));
}

void Tape::run_deferred() {
  for (std::function<void()>& work : deferred_) std::exchange(work, nullptr)();
  deferred_.clear();
}

bool Tape::run_held_back() {
  if (defers_ || deferred_.empty()) return false;
  run_deferred();
  return true;
}

void Tape::unwind_to(size_t size) {
  while (nodes_.size() > size) {
    const std::function<void()> node = std::move(nodes_.back());
    nodes_.pop_back();
    node();
  }
}

Values Tape::recompute(Device& device, const Values& inputs, Region region) {
  const int64_t first_op = ops_;
  const bool recorded = std::exchange(records_, false);
  Values outputs = region(inputs);
  records_ = recorded;

  std::vector<Slot> slots = slots_of(outputs);
  record([this, &device, inputs, slots, region = std::move(region), ops = ops_ - first_op,
          overlapped = device.overlaps_collectives()] {
    const size_t start = nodes_.size();
    end_of_replay_ = ops_ + ops;
    // A GPU's GEMMs have the same bits only if they plan for the same multiprocessors.
    const bool overlaps = device.overlaps_collectives();
    device.set_overlaps_collectives(overlapped);
    Values replayed = region(inputs);
    device.run_postponed();
    device.set_overlaps_collectives(overlaps);
    for (size_t i = 0; i < slots.size(); ++i) {
      if (Tensor gradient = slots[i]->take()) replayed[i].slot->give(device, std::move(gradient));
    }
    replayed.clear();
    unwind_to(start);
  });
  return outputs;
}

}  // namespace megalith
