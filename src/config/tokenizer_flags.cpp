#include "config/tokenizer_flags.h"

namespace megalith {

void add_tokenizer_flags(Options& options, TokenizerSettings& settings) {
  std::vector<std::pair<std::string, std::string>> types;
  for (const std::string& type : tokenizer_types()) types.emplace_back(type, type);
  options.section("Tokenizer");
  options.choice(
      "--tokenizer-type", settings.type, types,
      "How text becomes ids. --vocab-file and --merge-file alone mean GPT2BPETokenizer.");
  options.add("--tokenizer-model", settings.model,
              "A SentencePiece model or, for HFTokenizer, a tokenizer.json or its folder.");
  options.add("--vocab-file", settings.vocab_file, "GPT-2's vocab.json.");
  options.add("--merge-file", settings.merge_file, "GPT-2's merges.txt.");
  options.add("--vocab-size", settings.vocab_size, kPositive,
              "The number of ids. NullTokenizer needs it, and adds one more as its end token.");
}

}  // namespace megalith
