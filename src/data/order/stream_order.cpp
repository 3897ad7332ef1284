// The `stream` order: one blend chooses a group of files, and the group's own blend a file. A flat
// blend would give a thousand files of equal weight their turns in a row, and fill whole batches
// from one corpus.
#include <map>
#include <numeric>
#include <variant>

#include "base/hash.h"
#include "data/order/best_fit_stream.h"
#include "data/order/blend.h"
#include "data/order/corpus_stream.h"
#include "data/order/data_position.h"
#include "data/order/passage_stream.h"
#include "data/order/sample_order.h"

namespace megalith {
namespace {

DataPosition start_of(const OrderSource& source) {
  DataPosition start;
  double total = 0;
  for (const Corpus* corpus : source.members) {
    start.corpora.push_back(
        {.fingerprint = to_hex(corpus->file.fingerprint()),
         .path = std::filesystem::absolute(corpus->file.prefix()).lexically_normal(),
         .group = corpus->group,
         .sequences = source.dataset.sequences_of(*corpus, source.split),
         .share = source.dataset.weight_of(*corpus, source.split)});
    total += start.corpora.back().share;
  }
  for (CorpusPosition& corpus : start.corpora) corpus.share /= total;
  return start;
}

class StreamOrder final : public SampleOrder {
 public:
  StreamOrder(const OrderSource& source, std::vector<CorpusPosition> corpora)
      : corpora_(std::move(corpora)) {
    const DataSettings& settings = source.dataset.settings();
    std::map<std::string, size_t> by_name;
    for (const Corpus* member : source.members) {
      const size_t number = streams_.size();
      const auto add_stream = [&](auto kind) {
        streams_.emplace_back(kind, member->file, corpora_[number].sequences, settings, source.seed,
                              corpora_[number].cursor);
      };
      if (settings.packing == Packing::kBestFit) {
        add_stream(std::in_place_type<BestFitStream>);
      } else if (packs_documents(settings.objective)) {
        add_stream(std::in_place_type<CorpusStream>);
      } else {
        add_stream(std::in_place_type<PassageStream>);
      }
      const auto [entry, is_new] = by_name.try_emplace(member->group, groups_.size());
      if (is_new || member->group.empty()) {
        groups_.push_back({{number}});
      } else {
        groups_[entry->second].files.push_back(number);
      }
    }
    start_blends();
  }

  void append_next(HostBatch& batch, int64_t sample_number) override {
    Group& group = groups_[blend_.next()];
    std::visit([&](auto& stream) { stream.append_next(batch, sample_number); },
               streams_[group.files[group.blend.next()]]);
  }

  void skip(int64_t samples) override {
    const std::vector<int64_t> of_groups = blend_.skip(samples);
    for (size_t i = 0; i < groups_.size(); ++i) {
      if (of_groups[i] == 0) continue;
      const std::vector<int64_t> of_files = groups_[i].blend.skip(of_groups[i]);
      for (size_t j = 0; j < of_files.size(); ++j) {
        std::visit([&](auto& stream) { stream.skip(of_files[j]); }, streams_[groups_[i].files[j]]);
      }
    }
  }

  void describe(DataPosition& position) const override {
    position.corpora = corpora_;
    for (const auto& [files, blend] : groups_) {
      for (size_t j = 0; j < files.size(); ++j) {
        CorpusPosition& corpus = position.corpora[files[j]];
        corpus.draws = blend.draws()[j];
        corpus.cursor =
            std::visit([](const auto& stream) { return stream.cursor(); }, streams_[files[j]]);
      }
    }
  }

 private:
  struct Group {
    std::vector<size_t> files;
    Blend blend;
  };

  void start_blends() {
    std::vector<double> group_shares;
    std::vector<int64_t> group_draws;
    for (Group& group : groups_) {
      std::vector<double> shares;
      std::vector<int64_t> draws;
      for (const size_t file : group.files) {
        shares.push_back(corpora_[file].share);
        draws.push_back(corpora_[file].draws);
      }
      group_shares.push_back(std::accumulate(shares.begin(), shares.end(), 0.0));
      group_draws.push_back(std::reduce(draws.begin(), draws.end()));
      for (double& share : shares)
        share = group_shares.back() > 0 ? share / group_shares.back() : 1;
      group.blend = Blend(shares, std::move(draws));
    }
    blend_ = Blend(group_shares, std::move(group_draws));
  }

  // Lists the files of the blend first. Their counters live in the streams and the blends.
  std::vector<CorpusPosition> corpora_;
  std::vector<std::variant<CorpusStream, BestFitStream, PassageStream>> streams_;
  std::vector<Group> groups_;
  Blend blend_;
};

}  // namespace

std::unique_ptr<SampleOrder> make_stream_order(const OrderSource& source, const DataPosition& saved,
                                               std::vector<std::string>& changes) {
  DataPosition start = start_of(source);
  for (std::string& line : resume(start, saved, source.split)) changes.push_back(std::move(line));
  return std::make_unique<StreamOrder>(source, std::move(start.corpora));
}

}  // namespace megalith
