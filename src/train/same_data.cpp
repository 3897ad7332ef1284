#include "train/same_data.h"

#include <fmt/format.h>

#include "base/hash.h"
#include "comm/agreement.h"

namespace megalith {

void require_same_data(World& world, const Dataset& dataset) {
  Facts facts{{"the tokenizer", dataset.settings().tokenizer_fingerprint.value_or("")}};
  int64_t place = 0;
  for (const Corpus& corpus : dataset.corpora()) {
    const TokenFile& file = corpus.file;
    facts[fmt::format("file {} ({})", ++place, file.prefix().string())] =
        fmt::format("{} tokens with the fingerprint {} and the weight {}", file.token_count(),
                    to_hex(file.fingerprint()), corpus.weight.value_or(1));
  }
  require_same(world, "data", facts);
}

}  // namespace megalith
