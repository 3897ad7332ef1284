#include "train/sample_losses.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

namespace megalith {
namespace {

template <class Element>
std::vector<Element> elements_of(Device& device, const Tensor& x) {
  std::vector<Element> elements(x.size());
  device.download(x, elements.data());
  return elements;
}

std::string pack_highest(std::vector<SampleLoss> samples, size_t count) {
  std::ranges::sort(samples, {}, [](const SampleLoss& one) {
    return std::pair(std::isfinite(one.loss) ? -one.loss : -HUGE_VAL, one.sample);
  });
  samples.resize(std::min(samples.size(), count));
  const auto* bytes = reinterpret_cast<const char*>(samples.data());
  return {bytes, bytes + samples.size() * sizeof(SampleLoss)};
}

std::vector<SampleLoss> unpack_samples(const std::string& bytes) {
  std::vector<SampleLoss> samples(bytes.size() / sizeof(SampleLoss));
  std::ranges::copy(bytes, reinterpret_cast<char*>(samples.data()));
  return samples;
}

}  // namespace

// The head may see only some of the tokens, but it sees all that have a label, in their order.
void SampleLosses::add(Device& device, const Mesh& mesh, const Batch& batch,
                       const TokenLosses& tokens) {
  const auto labels = elements_of<int64_t>(device, batch.labels);
  const auto origins = elements_of<int64_t>(
      device,
      batch.origins.row_range(mesh.sequence.rank() * batch.labels.rows(), batch.labels.rows()));
  const auto row_labels = elements_of<int64_t>(device, tokens.labels);
  const auto losses = elements_of<float>(device, tokens.losses);
  size_t row = 0;
  for (size_t token = 0; token < labels.size(); ++token) {
    if (labels[token] == kNoLabel) continue;
    while (row_labels.at(row) == kNoLabel) ++row;
    Sum& sum = sums_[origins[2 * token]];
    sum.loss += losses[row++];
    ++sum.targets;
  }
}

SampleLosses::Highest SampleLosses::highest(Device& device, Mesh& mesh, const GlobalBatch& batch,
                                            size_t count) const {
  std::map<int64_t, Sum> own = sums_;
  for (const HostBatch& micro_batch : batch.micro_batches) {
    for (size_t i = 0; i < micro_batch.origins.size(); i += 2)
      own.try_emplace(micro_batch.origins[i]);
  }
  // The ranks that split the tokens of a sample have the same samples.
  std::vector<Sum> sums;
  sums.reserve(own.size());
  for (const auto& [sample, sum] : own) sums.push_back(sum);
  const Tensor table = device.empty(DType::kF64, {std::ssize(sums), 2});
  device.upload(sums.data(), table);
  device.download(mesh.context.all_reduce(mesh.sequence.all_reduce(table).wait()).wait(),
                  sums.data());

  std::vector<SampleLoss> samples;
  const bool reports = mesh.sequence.rank() == 0 && mesh.context.rank() == 0;
  for (auto sum = sums.begin(); const auto& entry : own) {
    if (reports && sum->targets > 0) samples.push_back({entry.first, sum->loss / sum->targets});
    ++sum;
  }
  const int64_t non_finite = std::ranges::count_if(
      samples, [](const SampleLoss& one) { return !std::isfinite(one.loss); });
  const auto join = [&](const std::string& lower, const std::string& higher) {
    return pack_highest(unpack_samples(lower + higher), count);
  };
  return {unpack_samples(mesh.world.reduce(pack_highest(std::move(samples), count), join)),
          mesh.world.sum(non_finite)};
}

}  // namespace megalith
