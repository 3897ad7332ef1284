#include "config/megatron/expert_flags.h"

#include <fmt/ranges.h>
#include <strings.h>

#include <algorithm>

#include "models/layer_pattern.h"

namespace megalith {
namespace {

constexpr const char* kExpertLayers = "--moe-layer-freq";
constexpr const char* kBalanceType = "--moe-router-load-balancing-type";
constexpr const char* kBalanceWeight = "--moe-aux-loss-coeff";

/// Megatron-DeepSpeed lacks these, but here they also work with its routing, so they cannot decide.
constexpr const char* kSignsOfMegatronLm[] = {kBalanceWeight,
                                              kExpertLayers,
                                              "--moe-z-loss-coeff",
                                              "--moe-ffn-hidden-size",
                                              "--moe-shared-expert-intermediate-size",
                                              "--expert-model-parallel-size",
                                              "--position-embedding-type"};

std::vector<int64_t> listed_expert_counts(const ExpertFlags& flags) {
  std::vector<int64_t> listed;
  listed.reserve(flags.counts.size());
  for (const std::string& word : flags.counts)
    listed.push_back(parse_number<int64_t>("--num-experts", word, kPositive));
  return listed;
}

bool names_experts(const std::vector<int64_t>& counts) {
  return std::ranges::count(counts, 1) < std::ssize(counts);
}

/// For each block, 1 if it has experts. Megatron-LM's frequency starts with the first block, and
/// Megatron-DeepSpeed's interval ends with its last.
std::vector<int64_t> expert_layers(const ExpertFlags& flags, int64_t interval, int64_t blocks) {
  int64_t first = interval - 1;
  if (!flags.layer_pattern.empty()) {
    if (flags.interval) refuse("give only one of --expert-interval and {}", kExpertLayers);
    if (auto listed = parse_layer_pattern(kExpertLayers, flags.layer_pattern, blocks))
      return *listed;
    interval = parse_number<int64_t>(kExpertLayers, flags.layer_pattern, kSize);
    first = 0;
  }
  std::vector<int64_t> layers(blocks);
  for (int64_t block = first; block < blocks; block += interval) layers[block] = 1;
  return layers;
}

/// For each block. There is one count, or one for each of the layers that have experts.
std::vector<int64_t> place_experts(const std::vector<int64_t>& listed,
                                   std::vector<int64_t> layers) {
  for (size_t next = 0; int64_t& layer : layers)
    layer = layer == 0 ? 1 : listed[next++ % listed.size()];
  return layers;
}

std::vector<int64_t> expert_counts(const ExpertFlags& flags, int64_t interval, int64_t blocks) {
  const std::vector<int64_t> listed = listed_expert_counts(flags);
  if (!names_experts(listed)) return {};
  const std::vector<int64_t> layers = expert_layers(flags, interval, blocks);
  const bool has_pattern = !flags.layer_pattern.empty();
  const std::string placing = has_pattern ? fmt::format("{} {}", kExpertLayers, flags.layer_pattern)
                                          : fmt::format("--expert-interval {}", interval);
  const int64_t sparse = std::ranges::count(layers, 1);
  if (sparse == 0) {
    refuse("{} leaves none of {} layers for --num-experts; try {}", placing, blocks,
           has_pattern ? 1 : blocks);
  }
  if (listed.size() > 1 && std::ssize(listed) != sparse) {
    refuse(
        "--num-experts has {} counts, but {} gives {} of {} layers experts; give one count, or {}",
        listed.size(), placing, sparse, blocks, sparse);
  }
  return place_experts(listed, layers);
}

/// Whether the flags could have placed a saved model's experts. One that is left out may have had
/// any value.
bool could_place_experts(const ExpertFlags& flags, const nn::MoeSettings& saved) {
  const std::vector<int64_t> listed = listed_expert_counts(flags);
  if (!saved.any()) return !names_experts(listed);
  const int64_t blocks = std::ssize(saved.counts);
  const auto fits = [&](const std::vector<int64_t>& layers) {
    if (listed.size() > 1 && std::ssize(listed) != std::ranges::count(layers, 1)) return false;
    if (!listed.empty()) return place_experts(listed, layers) == saved.counts;
    return std::ranges::equal(layers, saved.counts, [](int64_t layer, int64_t count) {
      return layer == 1 || count == 1;
    });
  };
  if (flags.interval || !flags.layer_pattern.empty())
    return fits(expert_layers(flags, flags.interval.value_or(1), blocks));
  std::vector<int64_t> own = saved.counts;
  for (int64_t& layer : own) layer = layer > 1 ? 1 : 0;
  for (int64_t interval = 1; interval <= blocks; ++interval) {
    if (fits(expert_layers(flags, interval, blocks))) return true;
  }
  return fits(own);
}

void choose_balance_loss(Options& options, const ExpertFlags& flags) {
  const std::vector<std::string>& types = flags.balance_types;
  const std::vector<std::string>& weights = flags.balance_weights;
  if (types.size() <= 1 && weights.size() <= 1) return;
  if (types.size() != weights.size()) {
    refuse("{} needs one value for each of {}, but they have {} and {}", kBalanceWeight,
           kBalanceType, weights.size(), types.size());
  }
  std::optional<size_t> chosen;
  for (size_t i = 0; i < types.size(); ++i) {
    const bool is_none = strcasecmp(types[i].c_str(), "none") == 0;
    if (is_none || parse_number<double>(kBalanceWeight, weights[i]) == 0) continue;
    if (chosen) {
      refuse("{} {} and {} together are not supported; keep one, with its {}", kBalanceType,
             types[*chosen], types[i], kBalanceWeight);
    }
    chosen = i;
  }
  options.replace(kBalanceType, types[chosen.value_or(0)]);
  options.replace(kBalanceWeight, weights[chosen.value_or(0)]);
}

}  // namespace

void add_expert_flags(Options& options, ExpertFlags& flags) {
  options.add("--num-experts", flags.counts,
              "Experts in place of an MLP: one count, or one for each such layer. Default: 1.");
  options.add("--expert-interval", flags.interval, kPositive,
              "Layers whose number, from 1, is a multiple of this have experts. Default: 2.");
  options.add(kExpertLayers, flags.layer_pattern,
              "Megatron-LM's way to say which layers have experts: N for the layers 0, N, 2N and "
              "so on, or a list with 1 for each of them, such as '[0]*3+[1]*58'.");
  options.add(
      "--moe-router-topk", flags.top_k, kPositive,
      "Megatron-LM's name for --topk. Any --moe-router-* flag but the bias's rate selects "
      "dropless routing and, without --topk, Megatron-LM's other defaults: top-2 routing in "
      "every layer, and no load-balancing loss.");
  options.toggle("--moe-router-pre-softmax", flags.is_pre_softmax,
                 "Weighs each chosen expert by its probability among all experts, not among the "
                 "chosen ones.");
  options.after_parsing([&flags](Options& parsed) {
    if (std::ranges::count(flags.counts, "1") == std::ssize(flags.counts)) return;
    for (const char* flag : kSignsOfMegatronLm) {
      if (parsed.was_typed(flag)) flags.megatron_lm_flag = flag;
    }
  });
}

void allow_lists_of_balance_losses(Options& options, ExpertFlags& flags) {
  options.alias(kBalanceWeight, "--moe-loss-coeff");
  options.collect_values(kBalanceType, flags.balance_types);
  options.collect_values(kBalanceWeight, flags.balance_weights);
  options.after_parsing([&flags](Options& parsed) { choose_balance_loss(parsed, flags); });
}

void set_expert_defaults(ExpertDefaults defaults, nn::MoeSettings& experts) {
  experts.is_dropless = defaults != ExpertDefaults::kDeepSpeed;
  if (defaults != ExpertDefaults::kMegatronLm) return;
  experts.top_k = 2;
  experts.balance_weight = 0;
}

void derive_experts(const ExpertFlags& flags, ExpertDefaults defaults, int64_t blocks,
                    nn::MoeSettings& experts) {
  const int64_t interval = defaults == ExpertDefaults::kMegatronLm ? 1 : 2;
  experts.counts = expert_counts(flags, flags.interval.value_or(interval), blocks);
  experts.top_k = flags.top_k.value_or(experts.top_k);
  // Megatron-LM normalises sigmoids whatever the flag says, unless there is only one.
  const bool is_sigmoid = experts.router.score == ScoreFunction::kSigmoid;
  experts.normalises = is_sigmoid ? experts.top_k > 1 : !flags.is_pre_softmax;
  if (!experts.any() || defaults == ExpertDefaults::kDeepSpeed) return;
  if (experts.top_k == 1 && experts.normalises) {
    refuse(
        "with one expert for each token, every gate would be 1 and the router could not learn; "
        "add --moe-router-pre-softmax");
  }
  if (experts.balance_weight == 0 && !experts.has_expert_bias)
    note(
        "nothing balances the experts' loads; see --moe-aux-loss-coeff and "
        "--moe-router-enable-expert-bias");
}

void check_expert_flags_agree(const ExpertFlags& flags, const nn::MoeSettings& saved,
                              std::string_view source) {
  if (!could_place_experts(flags, saved)) {
    if (!saved.any())
      refuse("--num-experts contradicts {}, which has no experts; leave it out", source);
    refuse("--num-experts and {} contradict {}, whose layers have {} experts; leave them out",
           flags.layer_pattern.empty() ? "--expert-interval" : kExpertLayers, source,
           fmt::join(saved.counts, " "));
  }
  if (!saved.any()) return;
  if (flags.top_k && (flags.top_k != saved.top_k || !saved.is_dropless)) {
    refuse("--moe-router-topk {} contradicts {}, which has {} top-{} routing", *flags.top_k, source,
           saved.is_dropless ? "dropless" : "DeepSpeed's", saved.top_k);
  }
  if (flags.is_pre_softmax && saved.normalises && saved.router.score == ScoreFunction::kSoftmax)
    refuse("--moe-router-pre-softmax contradicts the model in {}; leave it out", source);
}

}  // namespace megalith
