// The `megatron` order. Megatron-DeepSpeed blends files; with a three-column list, ALCF's fork
// blends groups of files. A file without a group is treated as a group of its own.
#include <algorithm>
#include <cmath>
#include <map>
#include <span>

#include "base/error.h"
#include "base/hash.h"
#include "data/numpy_random.h"
#include "data/order/megatron_blend.h"
#include "data/order/megatron_items.h"
#include "data/order/sample_order.h"

namespace megalith {
namespace {

/// Megatron oversamples each file of a blend by this factor, in case the blend deviates.
constexpr double kOversampling = 1.005;

/// The wanted items of each file, in turn, interleaved or shuffled. After them come equally many
/// further items of each file in the same arrangement, and so on.
class Group {
 public:
  Group() = default;
  Group(uint64_t seed, const MegatronSettings& settings)
      : seed_(seed), is_blended_(settings.blends_groups), is_shuffled_(settings.shuffles_groups) {}

  void add(std::unique_ptr<MegatronItems> file, int64_t wanted) {
    files_.push_back(std::move(file));
    starts_.push_back(size() + wanted);
  }

  int64_t size() const { return starts_.back(); }

  void append(int64_t item, int64_t sample_number, HostBatch& batch) {
    if (picks_.empty() && (is_blended_ || is_shuffled_)) arrange();
    const int64_t place = item % size();
    const auto [file, first] = picks_.empty() ? in_turn(place) : picks_[place];
    files_[file]->append(item / size() * size_of(file) + first, sample_number, batch);
  }

 private:
  int64_t size_of(size_t file) const { return starts_[file + 1] - starts_[file]; }

  MegatronBlend::Pick in_turn(int64_t place) const {
    const size_t file = std::ranges::upper_bound(starts_, place) - starts_.begin() - 1;
    return {file, place - starts_[file]};
  }

  void arrange() {
    std::vector<double> weights(files_.size());
    for (size_t file = 0; file < files_.size(); ++file) weights[file] = size_of(file);
    MegatronBlend blend(std::move(weights));
    picks_.resize(size());
    for (int64_t i = 0; i < size(); ++i) picks_[i] = is_blended_ ? blend.next() : in_turn(i);
    if (is_shuffled_) NumpyRandom(seed_).shuffle(std::span(picks_));
  }

  uint64_t seed_ = 0;
  bool is_blended_ = false;
  bool is_shuffled_ = false;
  std::vector<std::unique_ptr<MegatronItems>> files_;
  std::vector<int64_t> starts_ = {0};
  std::vector<MegatronBlend::Pick> picks_;
};

std::unique_ptr<MegatronItems> items_of(const OrderSource& source, const Corpus& corpus,
                                        int64_t wanted) {
  const DataSettings& settings = source.dataset.settings();
  const Corpus::Part& part = corpus.part(source.split);
  const ItemSource items{&source.dataset, &corpus,     part.sequences,
                         part.tokens,     source.seed, wanted};
  if (!packs_documents(settings.objective)) return make_sentence_items(items);
  return make_gpt_items(
      items, source.split == Split::kTrain ? settings.megatron.training_epochs : std::nullopt);
}

struct WeightedGroups {
  std::vector<Group> groups;
  std::vector<double> weights;
};

WeightedGroups groups_of(const OrderSource& source, int64_t planned) {
  const MegatronSettings& settings = source.dataset.settings().megatron;
  double total = 0;
  for (const Corpus* corpus : source.members)
    total += source.dataset.weight_of(*corpus, source.split);
  const bool is_blend = source.members.size() > 1 || source.members.front()->weight;

  WeightedGroups all;
  std::map<std::string, Group> by_name;
  for (const Corpus* corpus : source.members) {
    const double share = source.dataset.weight_of(*corpus, source.split) / total;
    const double due = is_blend ? std::ceil(planned * share * kOversampling) : planned;
    const auto wanted = static_cast<int64_t>(std::max(due, 1.0));
    std::unique_ptr<MegatronItems> items = items_of(source, *corpus, wanted);
    if (corpus->group.empty()) {
      all.weights.push_back(share);
      all.groups.emplace_back().add(std::move(items), wanted);
    } else {
      const auto named = by_name.try_emplace(corpus->group, source.seed, settings).first;
      named->second.add(std::move(items), wanted);
    }
  }
  for (auto& [name, group] : by_name) {
    all.weights.push_back(static_cast<double>(group.size()));
    all.groups.push_back(std::move(group));
  }
  return all;
}

/// A hash of everything that the order depends on, except the seed and the planned samples.
std::string digest_of(const OrderSource& source) {
  const DataSettings& settings = source.dataset.settings();
  Hasher hasher;
  hasher.add(fmt::format("{} {} {} {} {}\n", settings.seq_length, settings.noise.short_probability,
                         settings.megatron.training_epochs.value_or(0),
                         settings.megatron.blends_groups, settings.megatron.shuffles_groups));
  for (const Corpus* corpus : source.members) {
    const Extent sequences = corpus->part(source.split).sequences;
    hasher.add(fmt::format("{} {} {} {} {}\n", corpus->fingerprint, sequences.first,
                           sequences.end(), corpus->weight.value_or(0), corpus->group));
  }
  return to_hex(hasher.value());
}

class MegatronOrder final : public SampleOrder {
 public:
  MegatronOrder(WeightedGroups all, MegatronPosition position, int64_t samples)
      : groups_(std::move(all.groups)), position_(std::move(position)), blend_(all.weights) {
    if (position_.draws.size() == groups_.size()) {
      blend_ = MegatronBlend(all.weights, position_.draws);
    } else {
      blend_.skip(samples);
    }
  }

  void append_next(HostBatch& batch, int64_t sample_number) override {
    const auto [group, item] = blend_.next();
    groups_[group].append(item, sample_number, batch);
  }

  void skip(int64_t samples) override { blend_.skip(samples); }

  void describe(DataPosition& position) const override {
    position.order = DataOrder::kMegatron;
    position.megatron = {position_.planned_samples, position_.digest, blend_.draws()};
  }

 private:
  std::vector<Group> groups_;
  MegatronPosition position_;
  MegatronBlend blend_;
};

}  // namespace

std::unique_ptr<SampleOrder> make_megatron_order(const OrderSource& source,
                                                 const DataPosition& saved,
                                                 std::vector<std::string>& changes) {
  const MegatronSettings& settings = source.dataset.settings().megatron;
  const bool is_training = source.split == Split::kTrain;
  const std::string digest = digest_of(source);
  MegatronPosition position = saved.megatron;
  if (!position.digest.empty() && position.digest != digest) {
    if (is_training && !settings.may_reorder) {
      refuse(
          "the run has the megatron order, which cannot continue with other files, weights, "
          "--split, --seq-length or shuffling; restore them, or give --allow-data-reorder, after "
          "which text may be repeated");
    }
    changes.push_back(
        fmt::format("the {} data has changed and is reordered, so text may be repeated",
                    name_of(source.split)));
    position = {};
  }
  const int64_t asked = settings.planned_samples.at(static_cast<size_t>(source.split));
  const int64_t planned = position.planned_samples.value_or(asked);
  if (is_training && planned != asked) {
    changes.push_back(fmt::format("the run keeps the order that was made for {} samples", planned));
  }
  position.planned_samples = planned;
  position.digest = digest;
  return std::make_unique<MegatronOrder>(groups_of(source, planned), std::move(position),
                                         saved.samples);
}

}  // namespace megalith
