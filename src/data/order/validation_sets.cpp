// The validation data of each corpus on its own, at a cost that does not grow with the files.
#include "data/order/sample_stream.h"

#include <algorithm>
#include <functional>
#include <map>
#include <utility>

#include "base/error.h"

namespace megalith {
namespace {

using Members = std::vector<const Corpus*>;

/// In the order in which the names first occur.
std::vector<ValidationSet> sets_by(const Members& members,
                                   const std::function<std::string(const Corpus&)>& name_of) {
  std::vector<ValidationSet> sets;
  std::map<std::string, size_t> by_name;
  for (const Corpus* corpus : members) {
    const auto [entry, is_new] = by_name.try_emplace(name_of(*corpus), sets.size());
    if (is_new) sets.push_back({entry->first});
    sets[entry->second].members.push_back(corpus);
  }
  return sets;
}

std::vector<ValidationSet> named_sets(const Members& members) {
  if (!members.front()->group.empty()) return sets_by(members, &Corpus::group);
  if (members.size() > kMaxValidationSets) {
    return sets_by(members, [](const Corpus& corpus) {
      const Path folder = corpus.prefix.parent_path();
      return folder.empty() ? "." : folder.string();
    });
  }
  auto sets =
      sets_by(members, [](const Corpus& corpus) { return corpus.prefix.filename().string(); });
  if (sets.size() == members.size()) return sets;
  return sets_by(members, [](const Corpus& corpus) { return corpus.prefix.string(); });
}

void join_lightest(const Dataset& dataset, std::vector<ValidationSet>& sets) {
  std::ranges::sort(sets, std::greater(), [&](const ValidationSet& set) {
    double weight = 0;
    for (const Corpus* corpus : set.members)
      weight += dataset.weight_of(*corpus, Split::kValidation);
    return std::pair(weight, set.name);
  });
  ValidationSet others{fmt::format("{} others", sets.size() + 1 - kMaxValidationSets)};
  for (; sets.size() >= kMaxValidationSets; sets.pop_back()) {
    others.members.insert(others.members.end(), sets.back().members.begin(),
                          sets.back().members.end());
  }
  sets.push_back(std::move(others));
}

}  // namespace

SampleStream ValidationSet::samples(const Dataset& dataset, uint64_t seed) const {
  return SampleStream({dataset, Split::kValidation, members, seed});
}

std::vector<ValidationSet> validation_sets(const Dataset& dataset, int64_t evaluation_batches) {
  const Members members = dataset.members_of(Split::kValidation);
  if (members.empty() || evaluation_batches == 0) return {};
  std::vector<ValidationSet> sets = named_sets(members);
  if (sets.size() == 1) return {};
  if (sets.size() > kMaxValidationSets) join_lightest(dataset, sets);
  for (ValidationSet& set : sets) {
    set.batches = std::max<int64_t>(evaluation_batches / std::ssize(sets), 1);
  }
  return sets;
}

}  // namespace megalith
