#include "config/flags/tokenizer.h"

#include "base/limits.h"

namespace megalith {

void add_tokenizer_flags(Options& options, TokenizerSettings& settings) {
  std::vector<std::pair<std::string, std::string>> types;
  for (const std::string& type : tokenizer_types()) types.emplace_back(type, type);
  options.section("Tokenizer", OnResume::kChecked);
  options.choice(
      "--tokenizer-type", settings.type, types,
      "How text becomes ids. Without it, --vocab-file and --merge-file mean GPT2BPETokenizer, and "
      "a list of words as --vocab-file means BertWordPieceLowerCase.");
  options.add("--tokenizer-model", settings.model,
              "A SentencePiece model or, for HFTokenizer, a tokenizer.json, its folder, or a "
              "model's name in the local Hugging Face cache.");
  options.add("--vocab-file", settings.vocab_file,
              "GPT-2's vocab.json, or a token on each line for WordPiece and SMILES.");
  options.add("--merge-file", settings.merge_file, "GPT-2's merges.txt.");
  options.add("--vocab-size", settings.vocab_size, kPositive,
              "The number of ids. NullTokenizer needs it, and adds one more as its end token.");
  options.add("--vocab-extra-ids", settings.extra_ids, {.least = 0, .most = kMostExtraIds},
              "Append so many sentinels for T5, from <extra_id_0> on.");
}

}  // namespace megalith
