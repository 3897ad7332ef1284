#include "params/parameter_stack.h"

#include "base/error.h"
#include "params/unit.h"

namespace megalith {

ParameterStack::ParameterStack(std::vector<Parameter*> members) : members_(std::move(members)) {
  std::erase(members_, nullptr);
}

MatrixStack ParameterStack::value() const {
  return members_.empty() ? MatrixStack() : within(members_.front()->unit_->weights);
}

StackDestination ParameterStack::gradient() const {
  if (members_.empty()) return {};
  const bool adds = members_.front()->has_gradient_;
  for (Parameter* member : members_) {
    expect(std::exchange(member->has_gradient_, true) == adds,
           "stacked parameters get their gradients together");
  }
  return {within(members_.front()->unit_->gradient()), adds ? Write::kAdd : Write::kOverwrite};
}

void ParameterStack::mark_used(size_t member) const {
  if (!members_.empty()) members_[member]->was_used_ = true;
}

MatrixStack ParameterStack::within(const Tensor& flat) const {
  const Parameter& first = *members_.front();
  const Shape shape = first.spec().placement.local;
  const int64_t count = std::ssize(members_);
  const int64_t stride = count > 1 ? members_[1]->offset() - first.offset() : shape.size();
  for (int64_t i = 0; i < count; ++i) {
    const Parameter& member = *members_[i];
    expect(member.unit_ == first.unit_ && member.spec().placement.local == shape &&
               member.offset() == first.offset() + i * stride,
           "stacked parameters have one shape, and lie at one stride in one unit");
  }
  return {flat.view({1, (count - 1) * stride + shape.size()}, first.offset()), shape, count,
          stride};
}

}  // namespace megalith
