// The `stream` order: one blend chooses a group of files, and the group's own blend a file. A flat
// blend would give a thousand files of equal weight their turns in a row, and fill whole batches
// from one corpus.
#include <deque>
#include <map>
#include <numeric>
#include <utility>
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
  const Path here = std::filesystem::absolute(".");
  for (const Corpus* corpus : source.members) {
    start.corpora.push_back({.fingerprint = to_hex(corpus->fingerprint),
                             .path = (here / corpus->prefix).lexically_normal(),
                             .group = corpus->group,
                             .sequences = corpus->part(source.split).sequences,
                             .share = source.dataset.weight_of(*corpus, source.split)});
    total += start.corpora.back().share;
  }
  for (CorpusPosition& corpus : start.corpora) corpus.share /= total;
  return start;
}

class StreamOrder final : public SampleOrder {
 public:
  StreamOrder(const OrderSource& source, std::vector<CorpusPosition> corpora)
      : source_(source),
        corpora_(std::move(corpora)),
        streams_(source.members.size()),
        unread_skips_(source.members.size()) {
    std::map<std::string, size_t> by_name;
    for (size_t number = 0; number < source.members.size(); ++number) {
      const Corpus* member = source.members[number];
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
               catch_up(group.files[group.blend.next()]));
  }

  void skip(int64_t samples) override {
    const std::vector<int64_t> of_groups = blend_.skip(samples);
    for (size_t i = 0; i < groups_.size(); ++i) {
      if (of_groups[i] == 0) continue;
      const std::vector<int64_t> of_files = groups_[i].blend.skip(of_groups[i]);
      for (size_t j = 0; j < of_files.size(); ++j) {
        const size_t file = groups_[i].files[j];
        unread_skips_[file] += of_files[j];
        if (of_files[j] > 0 && is_tracked(file)) catch_up(file);
      }
    }
  }

  void track_only(Share files) override { tracked_ = files; }

  void describe(DataPosition& position) const override {
    position.corpora = corpora_;
    for (const auto& [files, blend] : groups_) {
      for (size_t j = 0; j < files.size(); ++j) {
        CorpusPosition& corpus = position.corpora[files[j]];
        corpus.draws = blend.draws()[j];
        corpus.cursor = is_tracked(files[j]) ? cursor_of(files[j]) : CorpusCursor();
      }
    }
  }

 private:
  struct Group {
    std::vector<size_t> files;
    Blend blend;
  };

  using AnyStream = std::variant<CorpusStream, BestFitStream, PassageStream>;

  struct OpenStream {
    std::shared_ptr<const TokenFile> file;
    AnyStream stream;
  };

  bool is_tracked(size_t file) const {
    return static_cast<int64_t>(file) % tracked_.parts == tracked_.index;
  }

  CorpusCursor cursor_of(size_t file) const {
    if (!streams_[file]) return corpora_[file].cursor;
    return std::visit([](const auto& stream) { return stream.cursor(); }, streams_[file]->stream);
  }

  /// The file's stream, after the samples that were skipped since it was last used.
  AnyStream& catch_up(size_t file) {
    if (!streams_[file]) open(file);
    AnyStream& any = streams_[file]->stream;
    std::visit([&](auto& stream) { stream.skip(std::exchange(unread_skips_[file], 0)); }, any);
    return any;
  }

  /// A stream that is closed for another later continues from its cursor, as in a resumed run.
  void open(size_t file) {
    if (oldest_first_.size() == kMaxOpenTokenFiles) {
      const size_t oldest = oldest_first_.front();
      corpora_[oldest].cursor = cursor_of(oldest);
      streams_[oldest].reset();
      oldest_first_.pop_front();
    }
    const DataSettings& settings = source_.dataset.settings();
    const auto tokens = source_.dataset.open(*source_.members[file]);
    const auto start = [&](auto kind) {
      streams_[file] = std::make_unique<OpenStream>(
          OpenStream{tokens, AnyStream(kind, *tokens, corpora_[file].sequences, settings,
                                       source_.seed, corpora_[file].cursor)});
    };
    if (settings.packing == Packing::kBestFit || tokens->loss_mask() != nullptr) {
      start(std::in_place_type<BestFitStream>);
    } else if (packs_documents(settings.objective)) {
      start(std::in_place_type<CorpusStream>);
    } else {
      start(std::in_place_type<PassageStream>);
    }
    oldest_first_.push_back(file);
  }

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

  OrderSource source_;
  // Lists the files of the blend first. Their counters live in the open streams and the blends.
  std::vector<CorpusPosition> corpora_;
  std::vector<std::unique_ptr<OpenStream>> streams_;
  std::deque<size_t> oldest_first_;
  std::vector<int64_t> unread_skips_;
  Share tracked_;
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
