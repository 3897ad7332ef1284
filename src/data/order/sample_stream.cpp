#include "data/order/sample_stream.h"

#include "base/error.h"

namespace megalith {

SampleStream::SampleStream(const Dataset& dataset, Split split, const DataPosition& position)
    : seq_length_(dataset.settings().seq_length),
      seed_(position.has_begun() ? position.seed : dataset.settings().seed),
      samples_(position.samples) {
  const DataSettings& settings = dataset.settings();
  if (split == Split::kTrain) dataset.check_training_data();
  expect(dataset.has(split), "a split that is read exists");
  if (seed_ != settings.seed) changes_.push_back(fmt::format("the run keeps its --seed {}", seed_));
  if (position.has_begun() && position.order != settings.order) {
    changes_.push_back(
        fmt::format("the {} data has another order now, so text may be repeated", name_of(split)));
  }
  const auto make = settings.order == DataOrder::kStream ? make_stream_order : make_megatron_order;
  order_ = make({dataset, split, dataset.members_of(split), seed_}, position, changes_);
}

SampleStream::SampleStream(const OrderSource& source)
    : seq_length_(source.dataset.settings().seq_length),
      seed_(source.seed),
      order_(make_stream_order(source, {}, changes_)) {}

void SampleStream::skip(int64_t samples) {
  const int64_t most = kLargestPosition / seq_length_ - samples_;
  if (samples < 0 || samples > most) {
    refuse("cannot skip {} samples: the data order counts up to {} more", samples, most);
  }
  order_->skip(samples);
  samples_ += samples;
}

DataPosition SampleStream::position() const {
  DataPosition position{.seed = seed_, .samples = samples_};
  order_->describe(position);
  return position;
}

}  // namespace megalith
