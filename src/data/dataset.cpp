#include "data/dataset.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "base/integers.h"
#include "base/read_retries.h"
#include "data/objectives/objective.h"

namespace megalith {
namespace {

/// Checking this many takes a few milliseconds, and finds a wrong vocabulary before the run starts.
constexpr int64_t kTokensCheckedAtOpening = 4 * kMiB;

std::vector<std::string> work_alone(int64_t count,
                                    const std::function<std::string(int64_t)>& work) {
  std::vector<std::string> results(count);
  for (int64_t item = 0; item < count; ++item) results[item] = work(item);
  return results;
}

/// What a file has in the split that it was given for.
Extent own_sequences(const Corpus& corpus) {
  return corpus.split ? corpus.part(*corpus.split).sequences : Extent();
}

/// A file that is listed again gives its weight to its first entry, unless it has another range, or
/// is scored in another group.
void merge_repeats(std::vector<Corpus>& corpora, const ShareWork& share) {
  using Key = std::tuple<uint64_t, std::optional<Split>, int64_t, int64_t, std::string>;
  std::map<Key, Corpus*> by_content;
  std::vector<std::pair<Corpus*, const Corpus*>> alike;
  for (Corpus& corpus : corpora) {
    const Extent own = own_sequences(corpus);
    const auto [first, is_new] = by_content.try_emplace(
        {corpus.fingerprint, corpus.split, own.first, own.count, corpus.split ? corpus.group : ""},
        &corpus);
    if (!is_new) alike.emplace_back(first->second, &corpus);
  }
  if (alike.empty()) return;
  const std::vector<std::string> verdicts = share(std::ssize(alike), [&](int64_t item) {
    std::error_code ignored;
    const bool is_same = std::filesystem::equivalent(
        tokens_path(alike[item].first->prefix), tokens_path(alike[item].second->prefix), ignored);
    return is_same ? "same" : "";
  });
  std::set<size_t> repeats;
  for (size_t i = 0; i < alike.size(); ++i) {
    if (verdicts[i].empty()) continue;
    const auto [first, repeat] = alike[i];
    if (repeat->weight) *first->weight += *repeat->weight;
    repeats.insert(repeat->number);
  }
  std::erase_if(corpora, [&](const Corpus& corpus) { return repeats.contains(corpus.number); });
}

/// The tokenizer stamp that the files share. They must agree with each other and with the run's
/// tokenizer. A kAnyTokenizer stamp is returned only if there is no other.
std::optional<TokenizerStamp> common_stamp(const std::vector<Corpus>& corpora,
                                           const DataSettings& settings) {
  const std::optional<std::string>& tokenizer = settings.tokenizer_fingerprint;
  const Corpus* first = nullptr;
  std::optional<TokenizerStamp> wildcard;
  for (const Corpus& corpus : corpora) {
    if (!corpus.stamp) continue;
    const TokenizerStamp& stamp = *corpus.stamp;
    if (stamp.fingerprint == kAnyTokenizer) {
      if (!wildcard) wildcard = stamp;
      continue;
    }
    if (tokenizer && tokenizer != kAnyTokenizer && stamp.fingerprint != *tokenizer) {
      refuse(
          "{} was made by another tokenizer ({}, {} ids) than {}'s ({}); use that "
          "tokenizer, or preprocess the text again with this one",
          corpus.prefix.string(), stamp.fingerprint, stamp.vocabulary_size,
          settings.tokenizer_owner, *tokenizer);
    }
    if (first == nullptr) first = &corpus;
    if (stamp.fingerprint != first->stamp->fingerprint) {
      refuse("{} and {} were made by different tokenizers; preprocess both with the same one",
             first->prefix.string(), corpus.prefix.string());
    }
  }
  return first == nullptr ? wildcard : first->stamp;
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

}  // namespace

Dataset::Dataset(DataSettings settings, const DataPosition& saved, const ShareWork& share)
    : settings_(std::move(settings)), files_(settings_.paths.size()) {
  expect(settings_.seq_length > 0 && settings_.vocabulary_size > 0, "the data's sizes are set");
  const ShareWork sharing = share ? share : work_alone;
  corpora_ = check_files(saved, sharing);
  if (settings_.order == DataOrder::kStream) merge_repeats(corpora_, sharing);
  const auto stamp = common_stamp(corpora_, settings_);
  if (stamp && !settings_.eod) settings_.eod = stamp->eod;
  require_eod(settings_);
  check_objective(settings_);
  // Last, since another tokenizer is the likelier cause.
  for (const Corpus& corpus : corpora_) {
    if (!corpus.bad_id.empty()) refuse("{}", corpus.bad_id);
  }
}

std::vector<Corpus> Dataset::check_files(const DataPosition& saved, const ShareWork& share) {
  if (settings_.paths.empty()) {
    refuse("the data is needed: give --data-path, --data-file-list or --train-data-path");
  }
  std::vector<size_t> numbers;
  for (size_t number = 0; number < settings_.paths.size(); ++number) {
    if (settings_.paths[number].weight != 0.0) numbers.push_back(number);
  }
  if (numbers.empty()) {
    refuse("--data-path or --data-file-list must name a token file whose weight is above 0");
  }
  std::set<std::string_view> in_progress;
  for (const CorpusPosition& corpus : saved.corpora) in_progress.insert(corpus.fingerprint);
  const std::vector<std::string> facts = share(std::ssize(numbers), [&](int64_t item) {
    const WeightedPath& path = settings_.paths[numbers[item]];
    const auto file = std::make_shared<TokenFile>(path.prefix);
    if (settings_.order == DataOrder::kStream && !in_progress.contains(to_hex(file->fingerprint())))
      file->restore_eod();
    keep_open(numbers[item], file);
    return describe_corpus(*file, path, settings_, kTokensCheckedAtOpening / std::ssize(numbers));
  });
  std::vector<Corpus> corpora(numbers.size());
  for (size_t i = 0; i < corpora.size(); ++i)
    corpora[i] = read_corpus_facts(facts.at(i), settings_, numbers[i]);
  return corpora;
}

std::shared_ptr<const TokenFile> Dataset::open(const Corpus& corpus) const {
  const std::scoped_lock lock(mutex_);
  if (files_[corpus.number]) return files_[corpus.number];
  // This may come days into the job, when a failing file system must not count as bad input.
  std::shared_ptr<TokenFile> file;
  retry_reading([&] { file = std::make_shared<TokenFile>(corpus.prefix); });
  if (corpus.restores_eod) file->restore_eod();
  if (file->fingerprint() != corpus.fingerprint) {
    refuse(
        "{} is not the file that the job checked at its start: it has changed, or this host has "
        "another copy. All ranks need the same data for the whole job; restore it, and start the "
        "job again",
        corpus.prefix.string());
  }
  keep_open(corpus.number, file);
  return file;
}

void Dataset::keep_open(size_t number, std::shared_ptr<const TokenFile> file) const {
  if (oldest_first_.size() == kMaxOpenTokenFiles) {
    files_[oldest_first_.front()].reset();
    oldest_first_.pop_front();
  }
  oldest_first_.push_back(number);
  files_[number] = std::move(file);
}

int64_t Dataset::token_count(Split split) const {
  int64_t count = 0;
  for (const Corpus& corpus : corpora_) count += corpus.part(split).tokens;
  return count;
}

bool Dataset::has_conversations() const {
  return std::ranges::any_of(corpora_, &Corpus::has_conversations);
}

double Dataset::weight_of(const Corpus& corpus, Split split) const {
  return corpus.weight.value_or(corpus.part(split).tokens);
}

std::vector<const Corpus*> Dataset::members_of(Split split) const {
  std::vector<const Corpus*> members;
  for (const Corpus& corpus : corpora_) {
    const Corpus::Part& part = corpus.part(split);
    if (part.tokens > 0 && part.why_unusable.empty()) members.push_back(&corpus);
  }
  return members;
}

void Dataset::check_training_data() const {
  std::vector<std::string> names;
  for (const Corpus& corpus : corpora_) {
    if (corpus.split.value_or(Split::kTrain) != Split::kTrain) continue;
    const Corpus::Part& part = corpus.part(Split::kTrain);
    names.push_back(corpus.prefix.string());
    if (part.tokens == 0) {
      refuse("{} has no training data: it holds {} tokens in {} sequences{}", names.back(),
             corpus.tokens, corpus.sequences,
             corpus.tokens == 0 ? ""
             : corpus.split     ? ", and its range leaves none"
                                : ", and --split leaves none");
    }
    if (!part.why_unusable.empty())
      refuse("the training data of {} has {}", names.back(), part.why_unusable);
  }
  if (names.empty()) refuse("--train-data-path must name a token file whose weight is above 0");
  const int64_t tokens = token_count(Split::kTrain);
  const bool fills_samples = packs_documents(settings_.objective) && !has_conversations();
  if (tokens > (fills_samples ? settings_.seq_length : 1)) return;
  refuse(
      "the training split of {}{} has {} tokens, too few for one sample of --seq-length {} and "
      "its last label; use more text, a shorter --seq-length or another --split",
      names.front(), names.size() > 1 ? " and the other files" : "", tokens, settings_.seq_length);
}

std::vector<std::string> Dataset::warnings() const {
  std::vector<std::string> all = objective_warnings(settings_);
  std::multimap<uint64_t, Extent> trained_on;
  for (const Corpus& corpus : corpora_) {
    if (corpus.split == Split::kTrain)
      trained_on.emplace(corpus.fingerprint, own_sequences(corpus));
  }
  for (const Corpus& corpus : corpora_) {
    all.insert(all.end(), corpus.warnings.begin(), corpus.warnings.end());
    const auto [first, end] = trained_on.equal_range(corpus.fingerprint);
    const auto overlaps = [&](const auto& trained) {
      return overlap(trained.second, own_sequences(corpus)).count > 0;
    };
    if (corpus.split > Split::kTrain && std::any_of(first, end, overlaps)) {
      all.push_back(fmt::format("{} is {} data and also training data", corpus.prefix.string(),
                                name_of(*corpus.split)));
    }
  }
  return all;
}

}  // namespace megalith
