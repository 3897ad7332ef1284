#include "config/flags/noise.h"

#include "base/error.h"

namespace megalith {
namespace {

constexpr double kMaskProbabilityOfMolecules = 0.1;

void report_ignored_flags(const Options& options, const DataSettings& data) {
  const Objective objective = data.objective;
  if (packs_documents(objective)) {
    return options.report_ignored(
        {"--decoder-seq-length", "--mask-prob", "--masking", "--max-predictions-per-seq",
         "--short-seq-prob", "--bert-sentence-task", "--delete-mask-prob", "--span-lambda"},
        "for GPT");
  }
  if (!has_source(objective)) options.report_ignored({"--decoder-seq-length"}, "for BERT");
  if (data.noise.sentence_task == SentenceTask::kNone) {
    options.report_ignored({"--bert-sentence-task"}, "without BERT's sentence head");
  }
  if (!restores_text(objective)) {
    options.report_ignored({"--delete-mask-prob"}, "without --model bart");
  }
  if (data.noise.masking == Masking::kMegaMolBart) {
    options.report_ignored({"--max-predictions-per-seq", "--short-seq-prob"},
                           "with --masking megamolbart");
  } else {
    options.report_ignored({"--span-lambda"}, "without --masking megamolbart");
  }
}

void check_noise(const DataSettings& data) {
  const bool restores = restores_text(data.objective);
  if (!restores && data.noise.masking == Masking::kMegaMolBart) {
    refuse("--masking megamolbart needs --model bart");
  }
  if (!restores && data.noise.mask_probability == 0) {
    refuse("--mask-prob 0 leaves nothing to predict; try 0.15");
  }
  if (data.order == DataOrder::kMegatron &&
      (restores || data.noise.sentence_task == SentenceTask::kNext)) {
    refuse("Megatron has no {}, so there is no --data-order megatron for it; use stream",
           restores ? "--model bart" : "--bert-sentence-task next");
  }
}

}  // namespace

void add_noise_flags(Options& options, NoiseFlags& flags) {
  options.section("Samples of BERT, T5 and BART");
  options.add("--decoder-seq-length", flags.decoder_length, kSize,
              "The decoder's maximum sequence length. Default: --seq-length.");
  options.add(
      "--mask-prob", flags.mask_probability, kFraction,
      "The fraction of tokens that is masked or, with --masking megamolbart, the probability that "
      "a span starts at a token. Default: 0.15, or 0.1 with megamolbart.");
  options.choice(
      "--masking", flags.noise.masking,
      {{"span", Masking::kSpan},
       {"whole-word", Masking::kWholeWord},
       {"token", Masking::kToken},
       {"megamolbart", Masking::kMegaMolBart}},
      "What is masked as one piece. A span has up to 3 whole words for BERT, and up to 10 "
      "for T5 and BART.");
  options.add("--max-predictions-per-seq", flags.noise.max_masked, kSize,
              "The maximum number of masked tokens in a sample.");
  options.add("--short-seq-prob", flags.noise.short_probability, kFraction,
              "The fraction of samples that get a random shorter length.");
  options.choice("--bert-sentence-task", flags.noise.sentence_task,
                 {{"order", SentenceTask::kOrder}, {"next", SentenceTask::kNext}},
                 "The sentence head tells whether two segments were swapped, or whether the second "
                 "comes from another document. --bert-no-binary-head gives neither.");
  options.add("--delete-mask-prob", flags.noise.delete_probability, kFraction,
              "The probability that BART deletes a span without leaving a mask token.");
  options.add("--span-lambda", flags.noise.mean_span, {.least = 0.1, .most = 100},
              "The mean length of MegaMolBART's spans, in tokens.");
}

void set_noise(const Options& options, const NoiseFlags& flags, bool has_sentence_head,
               DataSettings& data) {
  if (!packs_documents(data.objective)) {
    NoiseSettings& noise = data.noise = flags.noise;
    if (!has_sentence_head) noise.sentence_task = SentenceTask::kNone;
    if (noise.masking == Masking::kMegaMolBart)
      noise.mask_probability = kMaskProbabilityOfMolecules;
    noise.mask_probability = flags.mask_probability.value_or(noise.mask_probability);
    if (has_source(data.objective)) {
      data.decoder_length = flags.decoder_length.value_or(data.seq_length);
    }
    check_noise(data);
  }
  report_ignored_flags(options, data);
}

}  // namespace megalith
