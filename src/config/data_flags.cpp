#include "config/data_flags.h"

#include <algorithm>
#include <charconv>
#include <sstream>

#include "base/error.h"

namespace megalith {
namespace {

// The upper limit keeps sums finite.
constexpr Range kShareRange{.least = 0, .most = 1e30};

bool is_number(std::string_view word) {
  double number = 0;
  return !word.empty() && std::from_chars(word.begin(), word.end(), number).ptr == word.end();
}

std::vector<WeightedPath> parse_paths(const std::vector<std::string>& words) {
  if (std::ranges::any_of(words, &std::string::empty))
    refuse("--data-path was given an empty path");
  std::vector<WeightedPath> paths;
  if (words.size() == 1 || std::ranges::none_of(words, is_number)) {
    for (const std::string& word : words) paths.push_back({word});
    return paths;
  }
  for (size_t i = 0; i < words.size(); i += 2) {
    if (!is_number(words[i]) || i + 1 == words.size()) {
      refuse("--data-path takes prefixes alone or pairs of a weight and a prefix; '{}' has no {}",
             words[i], is_number(words[i]) ? "prefix after it" : "weight before it");
    }
    paths.push_back(
        {words[i + 1], parse_number<double>("a weight of --data-path", words[i], kShareRange)});
  }
  return paths;
}

/// As in Megatron, missing shares are 0 and any after the third are dropped.
SplitShares parse_split(std::string text) {
  const std::string given = text;
  std::ranges::replace(text, '/', ',');
  SplitShares shares{};
  std::istringstream fields(text);
  std::string field;
  for (size_t i = 0; i < shares.size() && std::getline(fields >> std::ws, field, ','); ++i) {
    field.erase(field.find_last_not_of(' ') + 1);
    shares[i] = parse_number<double>("--split", field, kShareRange);
  }
  if (shares == SplitShares{}) refuse("--split '{}' needs a share above 0, as in 969,30,1", given);
  return shares;
}

}  // namespace

void add_data_flags(Options& options, DataFlags& flags) {
  options.section("Data");
  options.add("--data-path", flags.paths,
              "The prefix of a token file, or a blend: `weight prefix` pairs, or several prefixes "
              "that count by their sizes");
  options.add("--seq-length", flags.seq_length, {.least = 1, .most = 1 << 30},
              "Tokens in a sample. Required, unless a checkpoint gives it.");
  options.add("--split", flags.split,
              "The shares of each file's documents for training, validation and test");
  options.add("--data-order", flags.order,
              "The order of samples; `stream` depends only on the seed and the data");
  options.toggle("--eod-mask-loss", flags.eod_rules.mask_loss,
                 "Do not score the guess that follows an end-of-document token");
  options.toggle("--reset-position-ids", flags.eod_rules.reset_positions,
                 "Count positions from 0 again after an end-of-document token");
  options.toggle("--reset-attention-mask", flags.eod_rules.reset_attention,
                 "Keep attention from reaching back past an end-of-document token");
  options.no_effect("--data-impl", true, "token files are always memory-mapped");
  options.no_effect("--num-workers", true, "one thread reads ahead of training");
  options.no_effect("--mmap-warmup", false, "token files are read as they are needed");
  options.no_effect("--data-cache-path", true, "the sample order needs no index files");
}

DataSettings to_data_settings(const DataFlags& flags) {
  if (flags.order == "megatron") refuse("--data-order megatron is not built; use stream");
  if (flags.order != "stream") refuse("--data-order takes stream, not '{}'", flags.order);
  return {.paths = parse_paths(flags.paths),
          .split = parse_split(flags.split),
          .eod_rules = flags.eod_rules};
}

}  // namespace megalith
