#include "checkpoint/weighted_mean.h"

#include <algorithm>
#include <iterator>

#include "base/error.h"

namespace megalith {
namespace {

void require_tensors_of(const TensorSource& model, const TensorSource& other) {
  const std::map<std::string, Shape> theirs = other.shapes();
  for (const auto& [name, shape] : model.shapes()) {
    const auto found = theirs.find(name);
    if (found == theirs.end()) {
      refuse("models of different shapes cannot be averaged: {} has the tensor {}, and {} does not",
             model.origin(), name, other.origin());
    }
    if (found->second == shape) continue;
    refuse(
        "models of different shapes cannot be averaged: {} is [{}, {}] in {}, and [{}, {}] in {}",
        name, shape.rows, shape.columns, model.origin(), found->second.rows, found->second.columns,
        other.origin());
  }
}

}  // namespace

WeightedMean::WeightedMean(std::vector<WeightedSource> sources) : sources_(std::move(sources)) {
  const TensorSource& first = sources_.front().tensors;
  for (const WeightedSource& other : sources_) {
    require_tensors_of(first, other.tensors);
    require_tensors_of(other.tensors, first);
  }
  for (const auto& [name, shape] : first.shapes()) {
    const Tensor whole = addresses_.empty(DType::kF32, shape);
    by_address_[whole.data<float>()] = tensors_.size();
    tensors_.push_back({name, Placement::whole(shape), whole});
  }
}

void WeightedMean::upload(const void* /*from*/, const Tensor& /*to*/) {
  expect(false, "a mean is only read");
}

void WeightedMean::download(const Tensor& from, void* to) {
  const auto [start, index] = *std::prev(by_address_.upper_bound(from.data<float>()));
  const Box rows{(from.data<float>() - start) / from.columns(), 0, from.shape()};
  const std::span values(static_cast<float*>(to), from.size());
  std::vector<double> sums(values.size());
  for (const auto& [source, weight] : sources_) {
    source.read(tensors_[index].name, rows, values.data());
    for (size_t i = 0; i < sums.size(); ++i) sums[i] += weight * values[i];
  }
  std::ranges::transform(sums, values.begin(), [](double sum) { return static_cast<float>(sum); });
}

}  // namespace megalith
