// megalith preprocess: text to token files, with the flags of Megatron's preprocess_data.py.
#include "text/corpus/preprocess.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/temp_files.h"
#include "cli/commands.h"
#include "cluster/local_rank.h"
#include "comm/world.h"
#include "config/flags/files.h"
#include "data/files/token_file_writer.h"
#include "text/tokenizers/chat_templates.h"
#include "text/tokenizers/tokenizer_kinds.h"

namespace megalith::cli {
namespace {

struct PreprocessFlags {
  PreprocessSettings settings;
  TokenizerSettings tokenizer;
  Path chat_template;
  bool per_file = false;
  bool repair = false;
  std::string dataset_impl = "mmap";
};

void add_output_flags(Options& options, PreprocessFlags& flags) {
  PreprocessSettings& settings = flags.settings;
  options.section("Output");
  options.add("--output-prefix", settings.output_prefix,
              "Writes PATH_<key>_document.bin and .idx for each JSON key. Pass that name without "
              "the extension to --data-path. Required, except with --repair.");
  options.toggle("--overwrite", settings.overwrites,
                 "Allows an output to replace an unrelated file or, with --per-file, the output of "
                 "a different input.");
  options.toggle(
      "--per-file", flags.per_file,
      "Writes separate token files for each input, skips those already finished, and writes a data "
      "list weighted by token count. Implied by several inputs on several ranks.");
  options.toggle("--append-eod", settings.append_eod,
                 "Appends the end-of-document (EOD) token to each document.");
  options.toggle("--split-sentences", settings.split_sentences,
                 "Stores each sentence as a sequence, and names the files _sentence. Sentences are "
                 "split by rules, not by NLTK's Punkt.");
  options.toggle("--keep-newlines", settings.keep_newlines,
                 "With --split-sentences, keeps the newlines that follow a sentence.");
  options.add("--workers", settings.workers, {.least = 1, .most = 1024},
              "Tokenizer threads per rank. The output does not depend on this.");
  options.add("--log-interval", settings.log_interval, kPositive,
              "Documents between progress lines.");
  options.toggle("--repair", flags.repair,
                 "Treats --input as token files, and repairs indexes in which Megatron-DeepSpeed's "
                 "--append-eod did not count the EOD tokens.");
}

void add_chat_flags(Options& options, PreprocessFlags& flags) {
  options.section("Chats");
  options.toggle(
      "--chat", flags.settings.corpus.is_chat,
      "Reads conversations, as `messages` or in ShareGPT's or Alpaca's form, through the "
      "tokenizer's chat template. Writes PATH_messages_document, with a loss mask that "
      "selects the assistant's turns. Needs Python with jinja2.");
  options.add(
      "--chat-template", flags.chat_template,
      "In place of the tokenizer's chat template: a Jinja file, a tokenizer_config.json, or "
      "a model's folder or cached name.");
}

void finish_chat_flags(const Options& options, PreprocessSettings& settings) {
  CorpusSettings& corpus = settings.corpus;
  if (!corpus.is_chat) return options.report_ignored({"--chat-template"}, "without --chat");
  options.report_ignored({"--append-eod", "--split-sentences"}, "with --chat");
  settings.append_eod = settings.split_sentences = false;
  if (corpus.json_keys.size() > 1) refuse("--chat takes one of --json-keys, that of the messages");
  if (corpus.names_keys) corpus.chat_key = corpus.json_keys.front();
  corpus.json_keys = {"messages"};
}

void add_megatron_flags(Options& options, std::string& dataset_impl) {
  options.section("Accepted for compatibility with Megatron");
  options.choice<std::string>("--dataset-impl", dataset_impl, {{"mmap", "mmap"}},
                              "The older formats, lazy and cached, are not written.");
  options.no_effect("--partitions", Arity::kOne,
                    "--workers does the work, and documents keep their order.");
  options.no_effect("--lang", Arity::kOne, "one set of rules splits sentences in every language.");
  options.no_effect("--seq-length", Arity::kOne, "no text is truncated.");
  options.no_effect("--trust-remote-code", Arity::kNone, "tokenizer code is never executed.");
}

/// `--repair PREFIX` is short for `--repair --input PREFIX`.
std::vector<std::string> with_input_flag(Arguments arguments) {
  std::vector<std::string> words(arguments.begin(), arguments.end());
  const auto found = std::ranges::adjacent_find(words, [](const auto& word, const auto& next) {
    return word == "--repair" && !next.starts_with('-');
  });
  if (found != words.end()) words.insert(found + 1, "--input");
  return words;
}

void repair(const Options& options, const PreprocessSettings& settings) {
  for (const Setting& setting : options.settings()) {
    if (setting.name == "--repair" || setting.name == "--input" || setting.name == "--overwrite")
      continue;
    options.report_ignored({setting.name}, "with --repair");
  }
  for (const std::string& prefix : settings.corpus.paths) {
    fmt::print("{}", repair_index(prefix, settings.overwrites));
  }
}

std::unique_ptr<Tokenizer> open_tokenizer(const PreprocessFlags& flags) {
  auto tokenizer = load_tokenizer(flags.tokenizer);
  if (!tokenizer) refuse("preprocess needs --tokenizer-type; see megalith preprocess --help");
  if (flags.settings.append_eod && !tokenizer->eod()) {
    const Path& model = flags.tokenizer.model;
    refuse(
        "--append-eod needs an end token, and {} defines none; leave the flag out or use another "
        "tokenizer",
        (model.empty() ? flags.tokenizer.vocab_file : model).string());
  }
  if (!flags.settings.corpus.is_chat || flags.chat_template.empty()) return tokenizer;
  return with_chat_templates(*tokenizer, read_named_chat_templates(flags.chat_template));
}

void write_one_output(const PreprocessSettings& settings, const Tokenizer& tokenizer) {
  for (const std::string& key : settings.corpus.json_keys)
    remove_stale_temp_files(token_prefix(settings, key));
  const PreprocessCounts counts = preprocess(settings, tokenizer);
  fmt::print("{}", counts.input.summary());
  for (size_t key = 0; key < counts.outputs.size(); ++key) {
    fmt::print("wrote {}.{{bin,idx}}: {}\n",
               token_prefix(settings, settings.corpus.json_keys[key]).string(),
               counts.outputs[key].summary());
  }
}

WorkerGroup workers_of(World& world) {
  return {{world.rank(), world.size()}, [&world](const std::function<std::string()>& work) {
            std::string result;
            world.together([&] { result = work(); });
            return world.exchange(result);
          }};
}

}  // namespace

void run_preprocess(Arguments arguments, World& world) {
  PreprocessFlags flags{.settings = {.workers = find_local_rank(world).cores}};
  PreprocessSettings& settings = flags.settings;
  Options options(
      "preprocess", "Turns text into Megatron's .bin and .idx token files.",
      "megalith preprocess --input corpus.jsonl --output-prefix corpus --append-eod \\\n"
      "    --tokenizer-type GPTSentencePieceTokenizer --tokenizer-model tokenizer.model");
  add_corpus_flags(options, settings.corpus);
  add_tokenizer_flags(options, flags.tokenizer);
  add_output_flags(options, flags);
  add_chat_flags(options, flags);
  add_megatron_flags(options, flags.dataset_impl);
  options.allow_abbreviations();
  options.parse(with_input_flag(arguments));
  finish_corpus_flags(options, settings.corpus);
  if (flags.repair) {
    if (world.is_first()) repair(options, settings);
    return;
  }
  if (!options.given("--output-prefix"))
    refuse("preprocess needs --output-prefix; see megalith preprocess --help");
  finish_chat_flags(options, settings);
  if (!settings.split_sentences)
    options.report_ignored({"--keep-newlines"}, "without --split-sentences");
  const auto tokenizer = open_tokenizer(flags);
  settings.special_names_are_text = reads_special_names_as_text(flags.tokenizer);
  settings.corpus.text_is_smiles = tokenizer->files().type == kSmilesType &&
                                   !options.given("--text-unit") &&
                                   !options.given("--document-separator");
  if (flags.per_file || (world.size() > 1 && settings.corpus.paths.size() > 1)) {
    fmt::print("{}", preprocess_each(settings, *tokenizer, workers_of(world)));
  } else if (world.is_first()) {
    if (world.size() > 1)
      note("there is one input: only rank 0 of the {} ranks does the work", world.size());
    write_one_output(settings, *tokenizer);
  }
}

}  // namespace megalith::cli
