#include "plan/epochs.h"

#include "base/error.h"
#include "data/order/sample_stream.h"

namespace megalith {

std::vector<CorpusUse> corpus_uses(const DataSettings& settings, double samples) {
  const Dataset dataset(settings);
  for (const std::string& warning : dataset.warnings()) note("warning: {}", warning);
  const SampleStream checked(dataset, Split::kTrain);
  const std::vector<const Corpus*> members = dataset.members_of(Split::kTrain);
  double total = 0;
  for (const Corpus* corpus : members) total += dataset.weight_of(*corpus, Split::kTrain);
  const double run_tokens = samples * static_cast<double>(settings.seq_length);
  std::vector<CorpusUse> uses;
  for (const Corpus* corpus : members) {
    const int64_t tokens = dataset.token_count(*corpus, Split::kTrain);
    const double share = dataset.weight_of(*corpus, Split::kTrain) / total;
    uses.push_back({corpus->file.prefix().string(), tokens, share,
                    run_tokens * share / static_cast<double>(tokens)});
  }
  return uses;
}

}  // namespace megalith
