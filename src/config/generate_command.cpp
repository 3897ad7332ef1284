#include "config/commands.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "config/flags/device.h"
#include "config/flags/files.h"
#include "config/flags/layout.h"
#include "hugging_face/config_fields.h"
#include "infer/generate.h"

namespace megalith {
namespace {

struct GenerateFlags {
  Path folder;
  bool uses_ema = false;
  GenerationSettings settings;
  std::string prompt;
  bool is_chat = false;
  ChatSettings chat;
  std::vector<std::string> end_ids;
  DeviceSettings device;
  PrecisionFlags precision;
  int64_t tensor_ranks = 1;
  std::string backend;
  TokenizerSettings tokenizer;
};

void add_prompt_flags(Options& options, GenerateFlags& flags) {
  options.add("--prompt", flags.prompt,
              "The text to continue. Without it, the model starts a new document.");
  options.add("--prompts", flags.settings.prompts_file,
              "A JSON Lines file with a `prompt` on each line, or - for standard input. Each line "
              "is printed again with `text`, `tokens` and `finish_reason`.");
  options.add("--micro-batch-size", flags.settings.batch_size, kSize,
              "With --prompts, the most sequences that are generated at once.");
  options.add("--max-new-tokens", flags.settings.max_new_tokens,
              {.least = 0, .most = kMaxNewTokens},
              "Stops after this many tokens, or earlier at an end token. Default: 64, or with "
              "--chat 512.");
  options.add("--eos-token-id", flags.end_ids,
              "The ids of the end tokens, in place of the model's.");
  options.section("Chat");
  options.toggle("--chat", flags.is_chat,
                 "Prints the reply to a user's message, through the model's chat template and with "
                 "the sampling defaults of its generation_config.json. Without --prompt or "
                 "--prompts, each line of standard input is a turn of one conversation.");
  options.add("--system-prompt", flags.chat.system_prompt, "A system message before the user's.");
  options.add("--chat-template", flags.chat.template_file,
              "A Jinja file, a tokenizer_config.json or a model, whose template replaces the "
              "tokenizer's.");
}

void add_sampling_flags(Options& options, SamplingSettings& settings) {
  options.section("Sampling");
  options.add("--temperature", settings.temperature, kNotNegative,
              "The sampling temperature; 0 selects greedy decoding.");
  options.add("--top-k", settings.top_k, kNotNegative,
              "Samples from this many of the most likely tokens; 0 means all.");
  options.add(
      "--top-p", settings.top_p, kFraction,
      "Nucleus sampling: samples from the smallest set of tokens with this total probability.");
  options.add("--repetition-penalty", settings.repetition_penalty, {.least = 0.01, .most = 100},
              "Above 1, it makes the tokens of the prompt and the text so far less likely.");
  options.add("--seed", settings.seed, kNotNegative,
              "The random seed. The same seed gives the same text.");
}

/// As in transformers, a model decodes greedily unless it asks for sampling, and then from 50
/// tokens. A flag that only sampling reads also asks for it.
void take_sampling_defaults(Options& options, const SavedModel& saved) {
  const std::string source = (saved.folder / kGenerationConfigFile).string();
  Json config = {{"top_k", 50}};
  std::vector<std::string> ignored;
  for (const Json all = saved.generation_config ? *saved.generation_config : Json::object();
       const auto& [key, value] : all.items()) {
    if (!value.is_null()) config[key] = value;
  }
  const bool samples = ConfigFields(config).flag("do_sample", false) || options.given("--top-k") ||
                       options.given("--top-p");
  if (!samples) config["temperature"] = 0;
  for (const auto& [key, value] : config.items()) {
    const std::string flag = with_hyphens("--" + key);
    if (!is_generation_key(key) || key == "do_sample" || key.ends_with("_token_id")) continue;
    if (!options.has(flag)) {
      ignored.push_back(key);
    } else {
      options.set_default(flag, to_json_line(value), fmt::format("{} in {}", key, source));
    }
  }
  if (!ignored.empty()) note("no effect in {}: {}", source, fmt::join(ignored, ", "));
}

/// `flags` are the targets of `options`.
void complete_settings(Options& options, const SavedModel& saved, GenerateFlags& flags) {
  GenerationSettings& settings = flags.settings;
  if (options.given("--prompt")) settings.prompt = flags.prompt;
  settings.type = flags.precision.type();
  const Range ids{.least = 0, .most = static_cast<double>(saved.config->vocabulary.size - 1)};
  for (const std::string& id : flags.end_ids)
    settings.end_ids.push_back(parse_number<int64_t>("--eos-token-id", id, ids));
  if (settings.prompts_file.empty())
    options.report_ignored({"--micro-batch-size"}, "without --prompts");
  if (predicts_in_place(saved.objective()))
    options.report_ignored({"--max-new-tokens", "--eos-token-id", "--repetition-penalty"},
                           "with BERT");
  if (!flags.is_chat)
    return options.report_ignored({"--system-prompt", "--chat-template"}, "without --chat");
  settings.chat = flags.chat;
  take_sampling_defaults(options, saved);
  const SamplingSettings& sampling = settings.sampling;
  note("sampling: --temperature {} --top-k {} --top-p {} --repetition-penalty {}",
       sampling.temperature, sampling.top_k, sampling.top_p, sampling.repetition_penalty);
}

void generate_on(World& world, Options& options, GenerateFlags& flags,
                 const std::function<void(std::string_view)>& write) {
  SavedModel saved = open_model(world, flags.folder);
  if (flags.uses_ema) use_ema(world, saved);
  if (to_layout({.tensor = flags.tensor_ranks}, *saved.config, world.size()).mesh.data > 1) {
    refuse(
        "generate has no data parallelism, so --tensor-model-parallel-size {} must be the "
        "number of ranks, {}",
        flags.tensor_ranks, world.size());
  }
  complete_settings(options, saved, flags);
  const auto tokenizer = choose_tokenizer(saved, flags.tokenizer);
  if (!tokenizer) {
    refuse(
        "{} has no tokenizer; name one with --tokenizer-type, or use token ids with "
        "--tokenizer-type NullTokenizer --vocab-size {}",
        saved.folder.string(), saved.config->vocabulary.size - 1);
  }
  generate(world, *open_rank(world, flags.device, flags.backend), saved, *tokenizer, flags.settings,
           write);
}

}  // namespace

void generate_from_flags(World& world, std::span<const std::string> arguments,
                         const std::function<void(std::string_view)>& write) {
  GenerateFlags flags;
  Options options(
      "generate",
      "Prints a prompt and a model's continuation of it. T5 and BART answer on the "
      "next line, and BERT prints the prompt with each [MASK] filled. It can also chat, "
      "and take many prompts at once.",
      "megalith generate --load checkpoints --prompt 'Once upon a time' \\\n"
      "    --max-new-tokens 100 --temperature 0.8 --top-p 0.95");
  add_load_flag(options, flags.folder);
  add_ema_flag(options, flags.uses_ema);
  add_prompt_flags(options, flags);
  add_sampling_flags(options, flags.settings.sampling);
  add_device_flags(options, flags.device);
  add_precision_flags(options, flags.precision);
  options.add("--tensor-model-parallel-size", flags.tensor_ranks, kRankCounts,
              "The tensor-parallel size. It must equal the number of ranks.");
  add_backend_flag(options, flags.backend);
  add_tokenizer_flags(options, flags.tokenizer);
  options.parse(arguments);
  if (options.given("--prompt") && options.given("--prompts"))
    refuse("give --prompt or --prompts, not both");
  if (options.given("--prompts") && flags.settings.prompts_file.empty())
    refuse("--prompts needs the name of a file");

  if (world.size() > 1 && flags.tensor_ranks == 1) {
    note(
        "generate needs one process without --tensor-model-parallel-size: only rank 0 of the {} "
        "ranks does the work",
        world.size());
    if (World alone; world.is_first()) generate_on(alone, options, flags, write);
  } else {
    generate_on(world, options, flags, write);
  }
}

void generate_from_flags(std::span<const std::string> arguments,
                         const std::function<void(std::string_view)>& write) {
  World alone;
  std::string held_back;
  generate_from_flags(alone, arguments, [&](std::string_view piece) {
    held_back += piece;
    const size_t length = held_back.size() - (held_back.ends_with('\n') ? 1 : 0);
    write(held_back.substr(0, length));
    held_back.erase(0, length);
  });
}

}  // namespace megalith
