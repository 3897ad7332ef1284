#include "data/dataset.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "base/integers.h"
#include "data/objectives/objective.h"

namespace megalith {
namespace {

/// Checking this many takes a few milliseconds, and finds a wrong vocabulary before the run starts.
constexpr int64_t kTokensCheckedAtOpening = 4 * kMiB;

bool is_same_file(const TokenFile& a, const TokenFile& b) {
  std::error_code ignored;
  return std::filesystem::equivalent(tokens_path(a.prefix()), tokens_path(b.prefix()), ignored);
}

std::vector<Corpus> open_corpora(const DataSettings& settings, const DataPosition& saved) {
  std::set<std::string> in_progress;
  for (const CorpusPosition& corpus : saved.corpora) in_progress.insert(corpus.fingerprint);
  if (settings.paths.empty()) {
    refuse("the data is needed: give --data-path, --data-file-list or --train-data-path");
  }
  std::vector<Corpus> corpora;
  std::map<std::pair<uint64_t, std::optional<Split>>, size_t> by_content;
  for (const auto& [prefix, weight, group, split] : settings.paths) {
    if (weight == 0.0) continue;
    TokenFile file(prefix);
    if (settings.order == DataOrder::kStream && !in_progress.contains(to_hex(file.fingerprint())))
      file.restore_eod();
    const auto [entry, is_new] =
        by_content.try_emplace({file.fingerprint(), split}, corpora.size());
    if (is_new || settings.order == DataOrder::kMegatron ||
        !is_same_file(corpora[entry->second].file, file)) {
      corpora.push_back({std::move(file), weight, group, split});
    } else if (weight) {
      *corpora[entry->second].weight += *weight;
    }
  }
  if (corpora.empty()) {
    refuse("--data-path or --data-file-list must name a token file whose weight is above 0");
  }
  return corpora;
}

/// The tokenizer stamp that the files share. They must agree with each other and with the run's
/// tokenizer. A kAnyTokenizer stamp is returned only if there is no other.
std::optional<TokenizerStamp> common_stamp(const std::vector<Corpus>& corpora,
                                           const std::optional<std::string>& tokenizer) {
  const TokenFile* first = nullptr;
  std::optional<TokenizerStamp> wildcard;
  for (const Corpus& corpus : corpora) {
    const TokenFile& file = corpus.file;
    if (!file.stamp()) continue;
    const TokenizerStamp& stamp = *file.stamp();
    if (stamp.fingerprint == kAnyTokenizer) {
      if (!wildcard) wildcard = stamp;
      continue;
    }
    if (tokenizer && tokenizer != kAnyTokenizer && stamp.fingerprint != *tokenizer) {
      refuse(
          "{} was made by another tokenizer ({}, {} ids) than this run's ({}); use that "
          "tokenizer, or preprocess the text again with this one",
          file.prefix().string(), stamp.fingerprint, stamp.vocabulary_size, *tokenizer);
    }
    if (first == nullptr) first = &file;
    if (stamp.fingerprint != first->stamp()->fingerprint) {
      refuse("{} and {} were made by different tokenizers; preprocess both with the same one",
             first->prefix().string(), file.prefix().string());
    }
  }
  return first == nullptr ? wildcard : first->stamp();
}

void require_eod(const DataSettings& settings) {
  for (const auto& [is_set, flag] :
       {std::pair{settings.eod_rules.mask_loss, "--eod-mask-loss"},
        std::pair{settings.eod_rules.reset_positions, "--reset-position-ids"},
        std::pair{settings.eod_rules.reset_attention, "--reset-attention-mask"}}) {
    if (!is_set || settings.eod) continue;
    refuse(
        "{} needs an end-of-document token, and none is known for {}; give a tokenizer that has "
        "one, or turn it off with --no-{}",
        flag, settings.paths.front().prefix.string(), std::string_view(flag).substr(2));
  }
}

void check_first_ids(const TokenFile& file, int64_t count, int64_t vocabulary_size) {
  count = std::min(count, file.token_count());
  std::array<int64_t, 1024> block{};
  for (int64_t first = 0; first < count; first += std::ssize(block)) {
    const int64_t size = std::min(std::ssize(block), count - first);
    file.read(first, std::span(block).first(size), vocabulary_size);
  }
}

}  // namespace

std::string_view name_of(Split split) {
  constexpr std::array<std::string_view, 3> kNames = {"training", "validation", "test"};
  return kNames[static_cast<size_t>(split)];
}

Extent extent_of_split(const SplitShares& shares, Split split, int64_t count) {
  const double total = shares[0] + shares[1] + shares[2];
  // Ties round to even, as in Python. The training split absorbs what rounding gains or loses.
  const auto size = [&](size_t index) { return std::llrint(shares[index] / total * count); };
  const int64_t test = std::max<int64_t>(count - size(2), 0);
  const int64_t validation = std::max<int64_t>(test - size(1), 0);
  const std::array<int64_t, 4> bounds = {0, validation, test, count};
  const auto index = static_cast<size_t>(split);
  return Extent::between(bounds[index], bounds[index + 1]);
}

Dataset::Dataset(DataSettings settings, const DataPosition& saved)
    : settings_(std::move(settings)), corpora_(open_corpora(settings_, saved)) {
  expect(settings_.seq_length > 0 && settings_.vocabulary_size > 0, "the data's sizes are set");
  const auto stamp = common_stamp(corpora_, settings_.tokenizer_fingerprint);
  if (stamp && !settings_.eod) settings_.eod = stamp->eod;
  require_eod(settings_);
  check_objective(settings_);
  for (const Corpus& corpus : corpora_) {
    check_first_ids(corpus.file, kTokensCheckedAtOpening / std::ssize(corpora_),
                    settings_.vocabulary_size);
  }
}

Extent Dataset::sequences_of(const Corpus& corpus, Split split) const {
  const TokenFile& file = corpus.file;
  if (corpus.split) return {0, corpus.split == split ? file.sequence_count() : 0};
  if (packs_documents(settings_.objective)) {
    return extent_of_split(settings_.split, split, file.sequence_count());
  }
  const Extent documents = extent_of_split(settings_.split, split, file.document_count());
  if (documents.count == 0) return {};
  return Extent::between(file.sequences_of(documents.first).first,
                         file.sequences_of(documents.end() - 1).end());
}

int64_t Dataset::token_count(const Corpus& corpus, Split split) const {
  return corpus.file.tokens_of(sequences_of(corpus, split)).count;
}

int64_t Dataset::token_count(Split split) const {
  int64_t count = 0;
  for (const Corpus& corpus : corpora_) count += token_count(corpus, split);
  return count;
}

double Dataset::weight_of(const Corpus& corpus, Split split) const {
  return corpus.weight.value_or(token_count(corpus, split));
}

std::vector<const Corpus*> Dataset::members_of(Split split) const {
  std::vector<const Corpus*> members;
  for (const Corpus& corpus : corpora_) {
    if (token_count(corpus, split) == 0) continue;
    if (!why_unusable(corpus.file, sequences_of(corpus, split), settings_))
      members.push_back(&corpus);
  }
  return members;
}

void Dataset::check_training_data() const {
  std::vector<std::string> names;
  for (const Corpus& corpus : corpora_) {
    if (corpus.split.value_or(Split::kTrain) != Split::kTrain) continue;
    const TokenFile& file = corpus.file;
    names.push_back(file.prefix().string());
    if (token_count(corpus, Split::kTrain) == 0) {
      refuse("{} has no training data: it holds {} tokens in {} sequences{}", names.back(),
             file.token_count(), file.sequence_count(),
             file.token_count() > 0 ? ", and --split leaves none" : "");
    }
    if (const auto reason = why_unusable(file, sequences_of(corpus, Split::kTrain), settings_)) {
      refuse("the training data of {} has {}", names.back(), *reason);
    }
  }
  if (names.empty()) refuse("--train-data-path must name a token file whose weight is above 0");
  const int64_t tokens = token_count(Split::kTrain);
  if (tokens > (packs_documents(settings_.objective) ? settings_.seq_length : 1)) return;
  refuse(
      "the training split of {}{} has {} tokens, too few for one sample of --seq-length {} and "
      "its last label; use more text, a shorter --seq-length or another --split",
      names.front(), names.size() > 1 ? " and the other files" : "", tokens, settings_.seq_length);
}

std::vector<std::string> Dataset::warnings() const {
  std::vector<std::string> all = objective_warnings(settings_);
  std::set<uint64_t> trained_on;
  for (const Corpus& corpus : corpora_) {
    if (corpus.split == Split::kTrain) trained_on.insert(corpus.file.fingerprint());
  }
  for (const Corpus& corpus : corpora_) {
    for (std::string& warning : corpus.file.warnings()) all.push_back(std::move(warning));
    if (corpus.split > Split::kTrain && trained_on.contains(corpus.file.fingerprint())) {
      all.push_back(fmt::format("{} is {} data and also training data",
                                corpus.file.prefix().string(), name_of(*corpus.split)));
    }
  }
  return all;
}

}  // namespace megalith
