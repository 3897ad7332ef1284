#include "config/flags/data.h"

#include <algorithm>
#include <charconv>
#include <sstream>

#include "base/error.h"
#include "config/megatron/data.h"
#include "data/files/token_format.h"

namespace megalith {
namespace {

/// The names of SplitFlags' members.
struct SplitFlagNames {
  const char* paths;
  const char* groups;
  const char* file_of_groups;
};

constexpr std::array<SplitFlagNames, 3> kSplitFlags = {
    {{"--train-data-path", "--train-weighted-split-paths", "--train-weighted-split-paths-path"},
     {"--valid-data-path", "--valid-weighted-split-paths", "--valid-weighted-split-paths-path"},
     {"--test-data-path", "--test-weighted-split-paths", "--test-weighted-split-paths-path"}}};

bool is_number(std::string_view word) {
  double number = 0;
  return !word.empty() && std::from_chars(word.begin(), word.end(), number).ptr == word.end();
}

std::vector<WeightedPath> parse_paths(const std::string& flag,
                                      const std::vector<std::string>& words) {
  if (std::ranges::any_of(words, &std::string::empty)) refuse("{} was given an empty path", flag);
  std::vector<WeightedPath> paths;
  if (words.size() == 1 || std::ranges::none_of(words, is_number)) {
    for (const std::string& word : words) paths.push_back({word});
    return paths;
  }
  for (size_t i = 0; i < words.size(); i += 2) {
    if (!is_number(words[i]) || i + 1 == words.size()) {
      refuse("{} takes prefixes alone or pairs of a weight and a prefix; '{}' has no {}", flag,
             words[i], is_number(words[i]) ? "prefix after it" : "weight before it");
    }
    paths.push_back(
        {words[i + 1], parse_number<double>("a weight of " + flag, words[i], kProportion)});
  }
  return paths;
}

/// As in Megatron, missing shares are 0, any after the third are dropped, and quotes mean nothing.
SplitShares parse_split(std::string text) {
  const std::string given = text;
  std::ranges::replace(text, '/', ',');
  std::erase_if(text, [](char symbol) { return symbol == '\'' || symbol == '"'; });
  SplitShares shares{};
  std::istringstream fields(text);
  std::string field;
  for (size_t i = 0; i < shares.size() && std::getline(fields >> std::ws, field, ','); ++i) {
    field.erase(field.find_last_not_of(' ') + 1);
    shares[i] = parse_number<double>("--split", field, kProportion);
  }
  if (shares == SplitShares{}) refuse("--split '{}' needs a share above 0, as in 969,30,1", given);
  return shares;
}

std::vector<WeightedPath> paths_of(const SplitFlags& flags, Split split) {
  const SplitFlagNames& names = kSplitFlags.at(static_cast<size_t>(split));
  const Path& file = flags.file_of_groups;
  if (std::ranges::count(std::array{flags.paths.empty(), flags.groups.empty(), file.empty()},
                         false) > 1)
    refuse("give only one of {}, {} and {}", names.paths, names.groups, names.file_of_groups);
  if (!flags.groups.empty()) return parse_split_groups(names.groups, flags.groups, split);
  if (!file.empty()) {
    return parse_split_groups(fmt::format("{} {}", names.file_of_groups, file.string()),
                              read_split_groups(names.file_of_groups, file), split);
  }
  std::vector<WeightedPath> paths = parse_paths(names.paths, flags.paths);
  for (WeightedPath& path : paths) path.split = split;
  return paths;
}

std::vector<WeightedPath> paths_of(const DataFlags& flags) {
  if (!flags.list.empty()) return read_data_list(flags.list);
  if (!flags.paths.empty()) return parse_paths("--data-path", flags.paths);
  std::vector<WeightedPath> paths;
  for (size_t split = 0; split < kSplitFlags.size(); ++split) {
    for (WeightedPath& path : paths_of(flags.splits.at(split), static_cast<Split>(split)))
      paths.push_back(std::move(path));
  }
  return paths;
}

void add_split_flags(Options& options, SplitFlags& flags, Split split) {
  const auto& [paths, groups, file] = kSplitFlags.at(static_cast<size_t>(split));
  options.add(
      paths, flags.paths,
      fmt::format(
          "In place of --data-path and --split, token files that are used entirely as {} data.",
          name_of(split)));
  options.add(
      groups, flags.groups,
      fmt::format("In place of {}, {} `\"NAME: WEIGHT START:END PREFIX, ...\"`, where START and "
                  "END are fractions of the file.",
                  paths, split == Split::kTrain ? "BigScience's group" : "one or more groups"));
  options.add(file, flags.file_of_groups,
              fmt::format("A file with the quoted value of {}.", groups));
  options.alternatives({"--data-path", "--data-file-list", paths, groups, file});
}

void add_source_flags(Options& options, DataFlags& flags) {
  options.add("--data-path", flags.paths,
              "The prefix of a token file, or a blend of datasets: either `weight prefix` pairs, "
              "or several prefixes, which are weighted by size.");
  options.add("--data-file-list", flags.list,
              "In place of --data-path, a file with lines of `weight prefix` or `weight prefix "
              "corpus`.");
  options.add("--split", flags.split,
              "The proportions of each file's documents used for training, validation and test.");
  for (size_t split = 0; split < kSplitFlags.size(); ++split)
    add_split_flags(options, flags.splits.at(split), static_cast<Split>(split));
}

void add_order_flags(Options& options, DataFlags& flags) {
  options.choice("--data-order", flags.order,
                 {{"stream", DataOrder::kStream}, {"megatron", DataOrder::kMegatron}},
                 "The sample order. stream depends only on the seed and the data. megatron "
                 "reproduces Megatron-DeepSpeed's order, which also depends on the run's length. A "
                 "resumed run keeps its order.");
  options.toggle("--allow-data-reorder", flags.megatron.may_reorder,
                 "Allows a resumed run to change --data-order, or to change its data in the "
                 "megatron order. Samples may then be repeated.");
  options.toggle("--shuffle-sample-in-corpus", flags.megatron.shuffles_groups,
                 "In the megatron order, shuffles the samples of each corpus of a data list.");
  options.toggle("--blend-sample-in-corpus", flags.megatron.blends_groups,
                 "In the megatron order, interleaves the files of each corpus of a data list.");
  options.add(
      "--train-data-exact-num-epochs", flags.megatron.training_epochs, kSize,
      "In the megatron order, builds GPT's training samples from exactly this many epochs.");
  options.choice("--dataloader-type", flags.is_cyclic, {{"single", false}, {"cyclic", true}},
                 "The stream order is always cyclic, and the megatron order is always single.");
}

std::optional<Path> find_absent_file(const DataFlags& flags) {
  if (!flags.list.empty() && !is_present(flags.list)) return flags.list;
  for (const SplitFlags& split : flags.splits) {
    const bool is_read = flags.list.empty() && flags.paths.empty() && !split.file_of_groups.empty();
    if (is_read && !is_present(split.file_of_groups)) return split.file_of_groups;
  }
  for (const WeightedPath& path : paths_of(flags)) {
    if (!is_present(index_path(path.prefix)) && !is_present(path.prefix))
      return index_path(path.prefix);
  }
  return std::nullopt;
}

}  // namespace

void add_reset_flags(Options& options, EodRules& rules) {
  options.toggle("--reset-position-ids", rules.reset_positions,
                 "Restarts position ids at 0 after each end-of-document token.");
  options.toggle("--reset-attention-mask", rules.reset_attention,
                 "Masks attention across end-of-document tokens (document masking).");
}

void add_data_flags(Options& options, DataFlags& flags) {
  options.section("Data");
  add_source_flags(options, flags);
  options.add("--seq-length", flags.seq_length, kSize,
              "The sequence length in tokens. Required, unless a checkpoint provides it.");
  options.add("--encoder-seq-length", flags.encoder_length, kSize, "The same as --seq-length.");
  add_order_flags(options, flags);
  options.toggle("--eod-mask-loss", flags.eod_rules.mask_loss,
                 "Masks the loss at end-of-document tokens, where the target is the next "
                 "document's first token.");
  add_reset_flags(options, flags.eod_rules);
  options.no_effect("--data-impl", Arity::kOne, "token files are always memory-mapped.");
  options.no_effect("--num-workers", Arity::kOne, "one thread prefetches the batches.");
  options.no_effect("--mmap-warmup", Arity::kNone, "token files are read on demand.");
  options.no_effect("--data-cache-path", Arity::kOne, "the sample order needs no index files.");
  add_packing_flags(options, flags.packing);
  add_noise_flags(options, flags.noise);
}

DataSettings to_data_settings(const DataFlags& flags) {
  return {.paths = paths_of(flags),
          .split = parse_split(flags.split),
          .eod_rules = flags.eod_rules,
          .order = flags.order,
          .megatron = flags.megatron};
}

void report_ignored_data_flags(const Options& options, const DataFlags& flags,
                               const DataSettings& data) {
  if (!flags.list.empty()) options.report_ignored({"--data-path"}, "with --data-file-list");
  if (!flags.list.empty() || !flags.paths.empty()) {
    std::vector<std::string_view> names;
    for (const auto& [paths, groups, file] : kSplitFlags)
      names.insert(names.end(), {paths, groups, file});
    options.report_ignored(names,
                           flags.list.empty() ? "with --data-path" : "with --data-file-list");
  } else if (!data.paths.empty()) {
    options.report_ignored({"--split"}, "with separate files for each split");
  }
  const bool is_packed = packs_documents(data.objective);
  if (!is_packed) {
    options.report_ignored({"--eod-mask-loss", "--reset-position-ids", "--reset-attention-mask"},
                           "when each sample comes from one document");
  }
  if (data.order == DataOrder::kStream) {
    return options.report_ignored(
        {"--shuffle-sample-in-corpus", "--blend-sample-in-corpus", "--train-data-exact-num-epochs",
         "--dataloader-type"},
        "in the stream order, which is endless and always mixes the files");
  }
  if (!is_packed) options.report_ignored({"--train-data-exact-num-epochs"}, "without --model gpt");
  if (!data.paths.empty() && data.paths.front().group.empty()) {
    options.report_ignored({"--shuffle-sample-in-corpus", "--blend-sample-in-corpus"},
                           "without a --data-file-list of three columns");
  }
}

void drop_absent_data(DataFlags& flags) {
  const std::optional<Path> absent = find_absent_file(flags);
  if (!absent) return;
  note("{} does not exist; the data is not checked, and no epochs are counted", absent->string());
  flags.paths.clear();
  flags.list.clear();
  flags.splits = {};
}

}  // namespace megalith
