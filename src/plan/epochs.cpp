#include "plan/epochs.h"

#include "base/error.h"
#include "data/sample_stream.h"

namespace megalith {

std::vector<CorpusUse> corpus_uses(const DataSettings& settings, double samples) {
  const Dataset dataset(settings);
  for (const std::string& warning : dataset.warnings()) note("warning: {}", warning);
  const DataPosition start = SampleStream(dataset, Split::kTrain, {}).position();
  const double run_tokens = samples * static_cast<double>(settings.seq_length);
  std::vector<CorpusUse> uses;
  for (const Corpus& corpus : dataset.corpora()) {
    const int64_t tokens = dataset.token_count(corpus, Split::kTrain);
    const double share = start.corpora.at(uses.size()).share;
    uses.push_back({corpus.file.prefix().string(), tokens, share,
                    run_tokens * share / static_cast<double>(tokens)});
  }
  return uses;
}

}  // namespace megalith
