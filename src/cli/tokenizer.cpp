// megalith tokenizer: trains a SentencePiece model.
#include <fmt/format.h>

#include "base/output.h"
#include "cli/commands.h"
#include "config/flags/files.h"
#include "text/tokenizers/sentencepiece_model.h"
#include "text/tokenizers/sentencepiece_training.h"

namespace megalith::cli {

void run_tokenizer(Arguments arguments) {
  // Three special tokens and 256 byte tokens come before any character.
  constexpr Range kVocabSizes{.least = 260, .most = 1 << 24};
  TokenizerTrainingSettings settings;
  bool overwrites = false;
  Options options(
      "tokenizer",
      "Trains a SentencePiece model like Llama's: BPE with byte fallback, which preserves all "
      "whitespace.",
      "megalith tokenizer --input corpus.jsonl --vocab-size 32000 --output tokenizer.model");
  add_corpus_flags(options, settings.corpus);
  options.section("Model");
  options.add("--output", settings.output, "The model file to write.");
  add_overwrite_flag(options, overwrites);
  options.add("--vocab-size", settings.vocab_size, kVocabSizes,
              "The vocabulary size, including <unk>, <s>, </s> and the 256 byte tokens.");
  options.toggle("--allow-fewer", settings.allow_fewer,
                 "Accepts a smaller vocabulary if there is too little text for --vocab-size.");
  options.add("--sample-bytes", settings.sample_bytes, {.least = 64 * kKiB},
              "Trains on a uniform sample of this size if there is more text.");
  options.require({"--output", "--vocab-size"});
  options.parse(arguments);
  finish_corpus_flags(options, settings.corpus);
  const std::vector<Path> inputs(settings.corpus.paths.begin(), settings.corpus.paths.end());
  settings.output =
      claim_output({"--output", settings.output, overwrites, inputs},
                   FileKind{"a model that this command trained", is_trained_tokenizer});
  fmt::print("{}", train_tokenizer(settings));
}

}  // namespace megalith::cli
