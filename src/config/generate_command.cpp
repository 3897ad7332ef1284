#include "config/commands.h"

#include "base/error.h"
#include "config/flags/device.h"
#include "config/flags/files.h"
#include "infer/generate.h"

namespace megalith {
namespace {

void add_sampling_flags(Options& options, SamplingSettings& settings) {
  options.section("Sampling");
  options.add("--temperature", settings.temperature, kNotNegative,
              "The sampling temperature; 0 selects greedy decoding.");
  options.add("--top-k", settings.top_k, kNotNegative,
              "Samples from this many of the most likely tokens; 0 means all.");
  options.add(
      "--top-p", settings.top_p, kFraction,
      "Nucleus sampling: samples from the smallest set of tokens with this total probability.");
  options.add("--seed", settings.seed, kNotNegative,
              "The random seed. The same seed gives the same text.");
}

}  // namespace

void generate_from_flags(std::span<const std::string> arguments,
                         const std::function<void(std::string_view)>& write) {
  Path folder;
  GenerationSettings settings;
  TokenizerSettings tokenizer_flags;
  DeviceSettings device;
  PrecisionFlags precision;
  Options options("generate",
                  "Prints a prompt and a model's continuation of it. T5 and BART answer on the "
                  "next line, and BERT prints the prompt with each [MASK] filled.",
                  "megalith generate --load checkpoints --prompt 'Once upon a time' \\\n"
                  "    --max-new-tokens 100 --temperature 0.8 --top-p 0.95");
  add_load_flag(options, folder);
  options.add("--prompt", settings.prompt,
              "The text to continue. Without it, the model starts a new document.");
  options.add("--max-new-tokens", settings.max_new_tokens, {.least = 0, .most = 1 << 20},
              "Stops after this many tokens, or earlier at an end-of-document token.");
  add_sampling_flags(options, settings.sampling);
  add_device_flags(options, device);
  add_precision_flags(options, precision);
  add_tokenizer_flags(options, tokenizer_flags);
  options.parse(arguments);
  settings.type = precision.type();

  World world;
  const SavedModel saved = open_model(world, folder);
  const auto tokenizer = choose_tokenizer(saved, tokenizer_flags);
  if (!tokenizer) {
    refuse(
        "{} has no tokenizer; name one with --tokenizer-type, or use token ids with "
        "--tokenizer-type NullTokenizer --vocab-size {}",
        saved.folder.string(), saved.config->vocabulary.size - 1);
  }
  generate(*open_and_announce(device), saved, *tokenizer, settings, write);
}

}  // namespace megalith
