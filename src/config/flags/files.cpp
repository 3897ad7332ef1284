#include "config/flags/files.h"

#include <algorithm>
#include <memory>

#include "base/error.h"
#include "base/limits.h"
#include "checkpoint/save_layout.h"

namespace megalith {

void add_corpus_flags(Options& options, CorpusSettings& settings) {
  options.section("Input");
  options.add("--input", settings.paths,
              "Input files: JSON Lines, CSV, TSV, plain text or SMILES, optionally compressed with "
              "gzip or zstd, or Parquet. A quoted glob such as 'data/**/*.gz' is expanded, and - "
              "reads standard input.");
  options.choice("--input-format", settings.format,
                 {{"auto", InputFormat::kAuto},
                  {"jsonl", InputFormat::kJsonLines},
                  {"text", InputFormat::kText},
                  {"parquet", InputFormat::kParquet},
                  {"csv", InputFormat::kTable},
                  {"tsv", InputFormat::kTable},
                  {"smiles", InputFormat::kSmiles}},
                 "The format of the input. auto detects it from each file's name and first bytes.");
  options.add("--json-keys", settings.json_keys,
              "The keys or columns that hold the text, as a string or as a list of sentences.");
  options.toggle("--skip-bad-lines", settings.skip_bad_lines,
                 "Reports and skips malformed lines instead of stopping.");
  options.choice(
      "--text-unit", settings.text_unit,
      {{"paragraph", TextUnit::kParagraph}, {"line", TextUnit::kLine}, {"file", TextUnit::kFile}},
      "What counts as a document in plain text. Paragraphs are separated by blank lines.");
  options.add("--document-separator", settings.separator,
              "In place of --text-unit, ends a plain-text document at each line that contains only "
              "this string, such as %.");
  options.add("--max-document-bytes", settings.max_document_bytes,
              {.least = 64, .most = 256 * kMiB},
              "Splits longer plain-text documents at a newline or a space.");
  options.require({"--input"});
}

void finish_corpus_flags(const Options& options, CorpusSettings& settings) {
  settings.paths = expand_patterns(settings.paths);
  settings.names_keys = options.given("--json-keys");
  for (const char* flag : {"--text-unit", "--document-separator", "--max-document-bytes"}) {
    if (options.given(flag)) settings.text_flags.emplace_back(flag);
  }
  if (options.given("--document-separator")) {
    if (options.given("--text-unit")) {
      refuse("--document-separator and --text-unit both say what a document is; give one of them");
    }
    if (settings.separator.find_first_not_of(" \t") == std::string::npos ||
        settings.separator.find_first_of("\r\n") != std::string::npos) {
      refuse("--document-separator takes one line that is not blank; for blank lines leave it out");
    }
  }
  for (const std::string& key : settings.json_keys) {
    if (std::ranges::count(settings.json_keys, key) > 1) refuse("--json-keys has '{}' twice", key);
  }
}

void add_tokenizer_flags(Options& options, TokenizerSettings& settings) {
  std::vector<std::pair<std::string, std::string>> types;
  for (const std::string& type : tokenizer_types()) types.emplace_back(type, type);
  // Megatron-LM's and BigScience's names.
  for (const char* type : {"HuggingFaceTokenizer", "PretrainedFromHF"})
    types.emplace_back(type, "HFTokenizer");
  options.section("Tokenizer", OnResume::kChecked);
  options.choice(
      "--tokenizer-type", settings.type, types,
      "The tokenizer. By default, --vocab-file with --merge-file selects GPT2BPETokenizer, and a "
      "word list as --vocab-file selects BertWordPieceLowerCase.");
  options.add("--tokenizer-model", settings.model,
              "A SentencePiece model or, for HFTokenizer, a tokenizer.json, its folder, or a "
              "model's name in the local Hugging Face cache.");
  options.alias("--tokenizer-name-or-path", "--tokenizer-model");
  options.add("--vocab-file", settings.vocab_file,
              "GPT-2's vocab.json, or a file with one token per line for WordPiece and SMILES.");
  options.add("--merge-file", settings.merge_file, "GPT-2's merges.txt.");
  options.add("--vocab-size", settings.vocab_size, kPositive,
              "The vocabulary size. NullTokenizer requires it, and adds one more id as its "
              "end-of-document token.");
  options.add("--vocab-extra-ids", settings.extra_ids, {.least = 0, .most = kMaxExtraIds},
              "Appends this many sentinel tokens for T5, starting with <extra_id_0>.");
}

void add_load_flag(Options& options, Path& folder) {
  options.add("--load", folder,
              "The model: a --save folder, one checkpoint in it, or a Hugging Face folder.");
  options.require({"--load"});
  add_load_tag_flag(options, folder);
}

void add_load_tag_flag(Options& options, Path& folder) {
  const auto tag = std::make_shared<std::string>();
  options.add("--load-tag", *tag, kLoadTagHelp);
  options.after_parsing([tag, &folder](const Options& parsed) {
    if (!parsed.given("--load-tag") || folder.empty()) return;
    folder = tagged_checkpoint(folder, *tag);
    if (!path_exists(folder))
      refuse("--load-tag {}: there is no checkpoint {}", *tag, folder.string());
  });
}

Path tagged_checkpoint(const Path& save, const std::string& tag) {
  constexpr const char* kDigits = "0123456789";
  std::string digits = tag;
  digits.erase(0, digits.find_first_of(kDigits));
  digits = digits.substr(0, digits.find_first_not_of(kDigits));
  if (digits.empty()) refuse("--load-tag {} must name an iteration, as global_step200 does", tag);
  return folder_of(save, parse_number<int64_t>("--load-tag", digits));
}

void add_ema_flag(Options& options, bool& uses_ema) {
  options.toggle("--use-ema", uses_ema,
                 "Takes the running average of the weights, which a run keeps with --ema-decay.");
}

void add_overwrite_flag(Options& options, bool& overwrites) {
  options.toggle(
      "--overwrite", overwrites,
      "Allows an output to replace a file that is not an earlier output of the same kind.");
}

}  // namespace megalith
