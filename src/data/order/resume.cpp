#include "data/order/resume.h"

#include <algorithm>
#include <list>

#include "base/error.h"

namespace megalith {
namespace {

using Unclaimed = std::list<const CorpusPosition*>;

/// Removes and returns the first saved corpus that `matches`, or null.
template <class Predicate>
const CorpusPosition* claim(Unclaimed& unclaimed, Predicate matches) {
  const auto found = std::ranges::find_if(unclaimed, matches);
  if (found == unclaimed.end()) return nullptr;
  const CorpusPosition* saved = *found;
  unclaimed.erase(found);
  return saved;
}

/// The saved state of each corpus, or null. Copies of one file are told apart by their paths.
std::vector<const CorpusPosition*> find_pasts(const std::vector<CorpusPosition>& corpora,
                                              Unclaimed& unclaimed) {
  std::vector<const CorpusPosition*> pasts(corpora.size());
  for (const bool may_have_moved : {false, true}) {
    for (size_t i = 0; i < corpora.size(); ++i) {
      if (pasts[i] != nullptr) continue;
      pasts[i] = claim(unclaimed, [&](const CorpusPosition* saved) {
        return saved->fingerprint == corpora[i].fingerprint &&
               (may_have_moved || saved->path == corpora[i].path);
      });
    }
  }
  return pasts;
}

void check_unchanged(const CorpusPosition& corpus, const CorpusPosition* past,
                     const Unclaimed& unclaimed) {
  const auto had_its_name = [&](const CorpusPosition* saved) {
    return saved->share > 0 && saved->path == corpus.path;
  };
  if (past == nullptr && std::ranges::any_of(unclaimed, had_its_name)) {
    refuse(
        "{} has changed since the checkpoint was saved; restore it, or give it another name to "
        "train on it as a new corpus",
        corpus.path);
  }
  if (past != nullptr && past->sequences != corpus.sequences) {
    refuse(
        "--split has changed: the checkpoint trained on {} sequences of {} and this run would "
        "use {}; give the --split that the run began with",
        past->sequences.count, corpus.path, corpus.sequences.count);
  }
}

}  // namespace

std::vector<std::string> resume(DataPosition& position, const DataPosition& saved, Split split) {
  std::vector<std::string> changes;
  if (saved.corpora.empty()) return changes;
  Unclaimed unclaimed;
  for (const CorpusPosition& corpus : saved.corpora) unclaimed.push_back(&corpus);
  const auto pasts = find_pasts(position.corpora, unclaimed);
  bool is_same_blend = true;
  for (size_t i = 0; i < pasts.size(); ++i) {
    CorpusPosition& corpus = position.corpora[i];
    const CorpusPosition* past = pasts[i];
    if (split == Split::kTrain) check_unchanged(corpus, past, unclaimed);
    if (past == nullptr || past->sequences != corpus.sequences) {
      changes.push_back(fmt::format("{} is new, and is read from its start", corpus.path));
      is_same_blend = false;
      continue;
    }
    corpus.cursor = past->cursor;
    corpus.draws = past->draws;
    is_same_blend = is_same_blend && past->share == corpus.share && past->group == corpus.group;
  }
  for (const CorpusPosition* past : unclaimed) {
    if (past->share > 0) changes.push_back(fmt::format("{} is no longer read", past->path));
    position.corpora.push_back(*past);
    position.corpora.back().share = 0;
  }
  if (!is_same_blend) {
    changes.emplace_back("the blend has changed; each corpus goes on where it stopped");
    for (CorpusPosition& corpus : position.corpora) corpus.draws = 0;
  }
  return changes;
}

}  // namespace megalith
