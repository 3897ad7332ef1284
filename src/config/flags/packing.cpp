#include "config/flags/packing.h"

#include <algorithm>
#include <set>

#include "data/files/token_format.h"
#include "data/objectives/fim.h"
#include "text/tokenizers/tokenizer.h"

namespace megalith {
namespace {

int64_t fim_marker(const char* flag, const std::string& word, const Tokenizer* tokenizer,
                   int64_t vocabulary) {
  if (word.find_first_not_of("0123456789") == std::string::npos)
    return parse_number<int64_t>(flag, word, {.most = static_cast<double>(vocabulary - 1)});
  if (tokenizer != nullptr) {
    // Encoding the name could add a space before it.
    for (auto id = static_cast<int32_t>(std::min(tokenizer->size(), vocabulary)); id-- > 0;) {
      if (tokenizer->decode({&id, 1}) == word) return id;
    }
  }
  refuse(
      "{} {} is not a token of the vocabulary; give another name or an id, or add <extra_id_0> to "
      "<extra_id_2> with --vocab-extra-ids 3",
      flag, word);
}

FimSettings to_fim_settings(const PackingFlags& flags, const Tokenizer* tokenizer,
                            const DataSettings& data) {
  if (data.seq_length <= Fim::kMarkers)
    refuse("--fim-data needs a --seq-length above {}, not {}", Fim::kMarkers, data.seq_length);
  const int64_t size = data.vocabulary_size;
  const FimSettings fim{flags.fim_rate, flags.spm_rate,
                        fim_marker("--fim-prefix-token", flags.prefix_token, tokenizer, size),
                        fim_marker("--fim-middle-token", flags.middle_token, tokenizer, size),
                        fim_marker("--fim-suffix-token", flags.suffix_token, tokenizer, size)};
  if (std::set{fim.prefix, fim.middle, fim.suffix, data.eod.value_or(-1)}.size() < 4) {
    refuse(
        "--fim-prefix-token, --fim-middle-token and --fim-suffix-token must differ from each other "
        "and from the end-of-document token, but their ids are {}, {} and {}",
        fim.prefix, fim.middle, fim.suffix);
  }
  return fim;
}

}  // namespace

void add_packing_flags(Options& options, PackingFlags& flags) {
  options.section("Packing and fill-in-the-middle (FIM)");
  options.choice("--document-packing", flags.packing,
                 {{"concatenate", Packing::kConcatenate}, {"best-fit", Packing::kBestFit}},
                 "concatenate cuts the joined documents into samples. best-fit cuts only documents "
                 "that are longer than a sample, and pads what it cannot fill. Conversations are "
                 "always packed whole.");
  options.toggle("--fim-data", flags.has_fim,
                 "Fill-in-the-middle: moves a random middle part of some documents to their end.");
  options.add("--fim-rate", flags.fim_rate, kFraction, "The fraction of documents with FIM.");
  options.add("--fim-spm-rate", flags.spm_rate, kFraction,
              "The fraction of FIM documents whose suffix comes before their prefix.");
  options.add("--fim-prefix-token", flags.prefix_token,
              "The name or id of the token that starts a FIM document.");
  options.add("--fim-suffix-token", flags.suffix_token,
              "The name or id of the token before the suffix.");
  options.add("--fim-middle-token", flags.middle_token,
              "The name or id of the token after the suffix.");
  options.no_effect("--fim-pad-token", Arity::kOne,
                    "FIM cuts between tokens, so it never needs padding.");
  options.no_effect("--fim-eod-token", Arity::kOne,
                    "FIM uses the tokenizer's end-of-document token.");
  for (const char* flag : {"--fim-split-sample", "--fim-fragment-rate", "--fim-no-prefix"})
    options.refused(flag, "this is not supported; FIM applies to whole documents");
}

void report_ignored_for_conversations(const Options& options,
                                      const std::vector<std::string_view>& names,
                                      std::span<const WeightedPath> paths) {
  if (std::ranges::none_of(names, [&](auto name) { return options.given(name); })) return;
  if (!paths.empty() && std::ranges::all_of(paths, has_loss_mask, &WeightedPath::prefix))
    options.report_ignored(names, "on conversations, which are always whole and kept apart");
}

void set_packing(const Options& options, const PackingFlags& flags, const Tokenizer* tokenizer,
                 DataSettings& data) {
  const bool is_gpt = packs_documents(data.objective);
  if (!is_gpt) options.report_ignored({"--document-packing", "--fim-data"}, "without --model gpt");
  if (!is_gpt || !flags.has_fim) {
    options.report_ignored({"--fim-rate", "--fim-spm-rate", "--fim-prefix-token",
                            "--fim-middle-token", "--fim-suffix-token"},
                           is_gpt ? "without --fim-data" : "without --model gpt");
  }
  if (!is_gpt) return;
  report_ignored_for_conversations(
      options,
      {"--document-packing", "--eod-mask-loss", "--reset-position-ids", "--reset-attention-mask"},
      data.paths);
  data.packing = flags.packing;
  if (data.packing == Packing::kBestFit && data.order == DataOrder::kMegatron)
    refuse("--document-packing best-fit needs --data-order stream");
  // `plan` can do without the data and its tokenizer.
  if (flags.has_fim && !data.paths.empty()) data.fim = to_fim_settings(flags, tokenizer, data);
}

}  // namespace megalith
