#include "config/flags/files.h"

#include <algorithm>

#include "base/error.h"
#include "base/limits.h"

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
  options.section("Tokenizer", OnResume::kChecked);
  options.choice(
      "--tokenizer-type", settings.type, types,
      "The tokenizer. By default, --vocab-file with --merge-file selects GPT2BPETokenizer, and a "
      "word list as --vocab-file selects BertWordPieceLowerCase.");
  options.add("--tokenizer-model", settings.model,
              "A SentencePiece model or, for HFTokenizer, a tokenizer.json, its folder, or a "
              "model's name in the local Hugging Face cache.");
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
}

void add_overwrite_flag(Options& options, bool& overwrites) {
  options.toggle(
      "--overwrite", overwrites,
      "Allows an output to replace a file that is not an earlier output of the same kind.");
}

}  // namespace megalith
