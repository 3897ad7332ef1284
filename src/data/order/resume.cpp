// Carries a saved data position over to the corpora of a resumed run, which may have been moved,
// weighted again, added or dropped. Corpora are recognised by their content.
#include "data/order/data_position.h"

#include <map>
#include <set>

#include "base/error.h"

namespace megalith {
namespace {

using Unclaimed = std::set<const CorpusPosition*>;  // In the order in which they were saved.

/// The saved state of each corpus, or null. Copies of one file are told apart by their paths.
std::vector<const CorpusPosition*> match_saved_corpora(const std::vector<CorpusPosition>& corpora,
                                                       Unclaimed& unclaimed) {
  std::vector<const CorpusPosition*> saved_states(corpora.size());
  for (const bool may_have_moved : {false, true}) {
    const auto key_of = [&](const CorpusPosition& corpus) {
      return std::pair(corpus.fingerprint, may_have_moved ? "" : corpus.path);
    };
    std::multimap<std::pair<std::string, std::string>, const CorpusPosition*> by_key;
    for (const CorpusPosition* saved : unclaimed) by_key.emplace(key_of(*saved), saved);
    for (size_t i = 0; i < corpora.size(); ++i) {
      const auto [first, end] = by_key.equal_range(key_of(corpora[i]));
      if (saved_states[i] != nullptr || first == end) continue;
      saved_states[i] = first->second;
      unclaimed.erase(first->second);
      by_key.erase(first);
    }
  }
  return saved_states;
}

/// `lost_paths` are those of the corpora that the saved run was reading, and that were not found.
void check_unchanged(const CorpusPosition& corpus, const CorpusPosition* saved_state,
                     const std::set<std::string>& lost_paths) {
  if (saved_state == nullptr && lost_paths.contains(corpus.path)) {
    refuse(
        "{} has changed since the checkpoint was saved; restore it, or give it another name to "
        "train on it as a new corpus",
        corpus.path);
  }
  if (saved_state != nullptr && saved_state->sequences != corpus.sequences) {
    refuse(
        "--split has changed: the checkpoint trained on {} sequences of {} and this run would "
        "use {}; give the --split that the run began with",
        saved_state->sequences.count, corpus.path, corpus.sequences.count);
  }
}

}  // namespace

std::vector<std::string> resume(DataPosition& position, const DataPosition& saved, Split split) {
  std::vector<std::string> changes;
  if (saved.corpora.empty()) return changes;
  Unclaimed unclaimed;
  for (const CorpusPosition& corpus : saved.corpora) unclaimed.insert(&corpus);
  const auto saved_states = match_saved_corpora(position.corpora, unclaimed);
  std::set<std::string> lost_paths;
  for (const CorpusPosition* lost : unclaimed) {
    if (lost->share > 0) lost_paths.insert(lost->path);
  }
  bool is_same_blend = true;
  for (size_t i = 0; i < saved_states.size(); ++i) {
    CorpusPosition& corpus = position.corpora[i];
    const CorpusPosition* saved_state = saved_states[i];
    if (split == Split::kTrain) check_unchanged(corpus, saved_state, lost_paths);
    if (saved_state == nullptr || saved_state->sequences != corpus.sequences) {
      changes.push_back(fmt::format("{} is new, and is read from its start", corpus.path));
      is_same_blend = false;
      continue;
    }
    corpus.cursor = saved_state->cursor;
    corpus.draws = saved_state->draws;
    is_same_blend =
        is_same_blend && saved_state->share == corpus.share && saved_state->group == corpus.group;
  }
  for (const CorpusPosition* saved_state : unclaimed) {
    if (saved_state->share > 0)
      changes.push_back(fmt::format("{} is no longer read", saved_state->path));
    position.corpora.push_back(*saved_state);
    position.corpora.back().share = 0;
  }
  if (!is_same_blend) {
    changes.emplace_back("the blend has changed; each corpus continues where it stopped");
    for (CorpusPosition& corpus : position.corpora) corpus.draws = 0;
  }
  return changes;
}

}  // namespace megalith
