#include "engine/activation_stash.h"

#include <utility>
#include <vector>

#include "tape/offloaded_tensor.h"

namespace megalith {

/// One input of a recomputed region, offloaded or partitioned.
class KeptStream {
 public:
  /// A stream whose elements do not divide among the ranks stays whole.
  KeptStream(Context& context, HostLink* host, bool partitions, size_t input, const Tensor& x)
      : input_(input),
        shape_(x.shape()),
        is_split_(partitions && x.size() % context.mesh.tensor.size() == 0) {
    Tensor part = x;
    if (is_split_) {
      const Extent elements = context.mesh.tensor.share().of(x.size());
      part = x.view({1, elements.count}, elements.first);
      // A view would keep the whole alive.
      if (host == nullptr) part = own(context.device, std::move(part));
    }
    offloaded_ = {context.device, host, std::move(part)};
  }

  OffloadedTensor& offloaded() { return offloaded_; }

  void restore(Context& context, Values& inputs) {
    Tensor x = offloaded_.fetch();
    if (is_split_) {
      const Tensor whole = context.device.empty(x.type(), {1, shape_.size()});
      x = context.mesh.tensor.all_gather(x, whole).wait().view(shape_);
    }
    inputs[input_].tensor = std::move(x);
  }

 private:
  size_t input_;
  Shape shape_;
  bool is_split_;
  OffloadedTensor offloaded_;
};

struct ActivationStash::Kept {
  std::vector<KeptStream> streams;
  std::weak_ptr<Kept> before;

  /// Puts the streams back among the inputs, and prefetches the region before. Call it only once.
  Values restore(Context& context, Values inputs) {
    for (KeptStream& stream : streams) stream.restore(context, inputs);
    streams.clear();
    if (const std::shared_ptr<Kept> next = before.lock()) {
      for (KeptStream& stream : next->streams) stream.offloaded().prefetch();
    }
    return inputs;
  }
};

Values ActivationStash::recompute(Context& context, const Values& inputs,
                                  std::span<const LayerInput> kinds, Tape::Region region) {
  if (!context.tape.records() || (host_ == nullptr && !partitions_))
    return context.tape.recompute(context.device, inputs, std::move(region));

  const auto kept = std::make_shared<Kept>();
  kept->before = std::exchange(latest_, kept);
  Values without_streams = inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (kinds[i].kind == LayerInput::Kind::kTable) continue;
    kept->streams.emplace_back(context, host_, partitions_, i,
                               std::exchange(without_streams[i].tensor, {}));
  }
  // The first run reads the caller's inputs, which the tape does not keep.
  auto run = [&context, kept, region = std::move(region),
              first_inputs = &inputs](const Values& rest) mutable {
    if (first_inputs != nullptr) return region(*std::exchange(first_inputs, nullptr));
    return region(kept->restore(context, rest));
  };
  Values outputs = context.tape.recompute(context.device, without_streams, std::move(run));
  for (KeptStream& stream : kept->streams) stream.offloaded().settle();
  return outputs;
}

}  // namespace megalith
