// megalith preprocess: text to token files, with the flags of Megatron's preprocess_data.py.
#include "text/preprocess.h"

#include <fmt/core.h>

#include "base/error.h"
#include "base/machine.h"
#include "cli/commands.h"
#include "comm/world.h"
#include "config/corpus_flags.h"
#include "config/tokenizer_flags.h"

namespace megalith::cli {
namespace {

void add_output_flags(Options& options, PreprocessSettings& settings) {
  options.section("Output");
  options.add("--output-prefix", settings.output_prefix,
              "Each key gives PATH_<key>_document.bin and .idx; train takes that name without the "
              "extension.");
  options.toggle("--append-eod", settings.append_eod, "End each document with the end token.");
  options.toggle("--split-sentences", settings.split_sentences,
                 "Make each sentence a sequence, and name the files _sentence. Rules find the "
                 "sentences, not NLTK's Punkt.");
  options.toggle("--keep-newlines", settings.keep_newlines,
                 "With --split-sentences, a sentence keeps the line ends that follow it.");
  options.add("--workers", settings.workers, {.least = 1, .most = 1024},
              "Threads; the output does not depend on them.");
  options.add("--log-interval", settings.log_interval, kPositive,
              "Documents between lines of progress.");
  options.require({"--output-prefix"});
}

void add_megatron_flags(Options& options, std::string& dataset_impl) {
  options.section("Accepted for Megatron's sake");
  options.choice<std::string>("--dataset-impl", dataset_impl, {{"mmap", "mmap"}},
                              "The older formats, lazy and cached, are not written.");
  options.no_effect("--partitions", true,
                    "--workers does the work, and documents keep their order.");
  options.no_effect("--lang", true, "one set of rules splits sentences in every language.");
  options.no_effect("--seq-length", true, "no text is truncated.");
  options.no_effect("--trust-remote-code", false, "no code of a tokenizer is ever run.");
}

}  // namespace

void run_preprocess(Arguments arguments, World& world) {
  PreprocessSettings settings{.workers = usable_cores()};
  TokenizerSettings tokenizer_settings;
  std::string dataset_impl = "mmap";
  Options options(
      "preprocess", "Turns JSON Lines or plain text into Megatron's .bin and .idx token files.",
      "megalith preprocess --input corpus.jsonl --output-prefix corpus --append-eod \\\n"
      "    --tokenizer-type GPTSentencePieceTokenizer --tokenizer-model tokenizer.model");
  add_corpus_flags(options, settings.corpus);
  add_tokenizer_flags(options, tokenizer_settings);
  add_output_flags(options, settings);
  add_megatron_flags(options, dataset_impl);
  options.parse(arguments);
  check_corpus_flags(options, settings.corpus);
  if (settings.keep_newlines && !settings.split_sentences) {
    note("no effect without --split-sentences: --keep-newlines");
  }
  const auto tokenizer = load_tokenizer(tokenizer_settings);
  if (!tokenizer) refuse("preprocess needs --tokenizer-type; see megalith preprocess --help");
  if (settings.append_eod && !tokenizer->eod()) {
    const Path& model = tokenizer_settings.model;
    refuse(
        "--append-eod needs an end token, and {} defines none; leave the flag out or use another "
        "tokenizer",
        (model.empty() ? tokenizer_settings.vocab_file : model).string());
  }
  if (world.is_first()) fmt::print("{}", preprocess(settings, *tokenizer));
}

}  // namespace megalith::cli
