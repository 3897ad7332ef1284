#include "config/flags/expert.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"

namespace megalith {
namespace {

constexpr int64_t kUsualInterval = 2;

/// For each block; or none if no block has experts.
std::vector<int64_t> counts_of(const ExpertFlags& flags, int64_t interval, int64_t blocks) {
  std::vector<int64_t> listed;
  listed.reserve(flags.counts.size());
  for (const std::string& word : flags.counts)
    listed.push_back(parse_number<int64_t>("--num-experts", word, kPositive));
  if (std::ranges::count(listed, 1) == std::ssize(listed)) return {};
  if (interval > blocks) {
    refuse("--expert-interval {} leaves none of {} layers for --num-experts; try {}", interval,
           blocks, blocks);
  }
  const int64_t mixtures = blocks / interval;
  if (listed.size() == 1) listed.resize(mixtures, listed.front());
  if (std::ssize(listed) != mixtures) {
    refuse(
        "--num-experts has {} counts, but --expert-interval {} gives {} of {} layers experts; give "
        "one count, or {}",
        listed.size(), interval, mixtures, blocks, mixtures);
  }
  std::vector<int64_t> counts(blocks, 1);
  for (int64_t i = 0; i < mixtures; ++i) counts[(i + 1) * interval - 1] = listed[i];
  return counts;
}

/// Whether the flags could have placed a saved model's experts. One that is left out may have had
/// any value.
bool could_place(const ExpertFlags& flags, const ExpertSettings& saved) {
  const int64_t blocks = std::ssize(saved.counts);
  const auto fits = [&](int64_t interval) {
    const int64_t listed = std::ssize(flags.counts);
    if (listed > 1 && listed != blocks / interval) return false;
    if (listed > 0) return counts_of(flags, interval, blocks) == saved.counts;
    for (int64_t block = 0; block < blocks; ++block) {
      if (saved.counts[block] > 1 && (block + 1) % interval != 0) return false;
    }
    return true;
  };
  for (int64_t interval = 1; interval <= blocks; ++interval) {
    if (flags.interval.value_or(interval) == interval && fits(interval)) return true;
  }
  return false;
}

ExpertSettings tuned(const ExpertFlags& flags, ExpertSettings experts) {
  experts.balance_weight = flags.balance_weight.value_or(experts.balance_weight);
  experts.drops_tokens &= !flags.keeps_tokens;
  experts.draws_second &= !flags.no_second_draw;
  experts.training_capacity = flags.training_capacity.value_or(experts.training_capacity);
  experts.evaluation_capacity = flags.evaluation_capacity.value_or(experts.evaluation_capacity);
  experts.least_capacity = flags.least_capacity.value_or(experts.least_capacity);
  return experts;
}

}  // namespace

void add_expert_flags(Options& options, ExpertFlags& flags) {
  options.section("Mixture of experts", OnResume::kChecked);
  options.add("--num-experts", flags.counts,
              "Experts in place of an MLP: one count, or one for each such layer. Default: 1.");
  options.add("--expert-interval", flags.interval, kPositive,
              "Layers whose number, from 1, is a multiple of this have experts. Default: 2.");
  options.add("--topk", flags.top_k, kPositive, "The experts that a token chooses. Default: 1.");
  options.toggle("--moe-dropless", flags.dropless,
                 "Mixtral's routing in place of DeepSpeed's: any --topk, no capacity, no noise.");
  options.choice<std::optional<bool>, bool>(
      "--mlp-type", flags.residual, {{"standard", false}, {"residual", true}},
      "With residual, a plain MLP runs beside the experts. Default: standard.");
  options.add("--moe-loss-coeff", flags.balance_weight, kNotNegative,
              "The weight of each layer's balance loss. Default: 0.1.");
  options.add(
      "--moe-train-capacity-factor", flags.training_capacity, {},
      "An expert takes at most this many times its even share of a micro-batch. Default: 1.");
  options.add("--moe-eval-capacity-factor", flags.evaluation_capacity, {},
              "The same in evaluation. Default: 1.");
  options.add("--moe-min-capacity", flags.least_capacity, kNotNegative,
              "The tokens for which an expert always has room. Default: 4.");
  options.toggle("--disable-moe-token-dropping", flags.keeps_tokens,
                 "DeepSpeed's routing without a capacity.");
  options.toggle("--disable-moe-top2-2nd-expert-sampling", flags.no_second_draw,
                 "The second choice is the second best, without noise.");
  options.on_resume(OnResume::kInherited,
                    {"--disable-moe-token-dropping", "--disable-moe-top2-2nd-expert-sampling"});
}

ExpertSettings new_experts(const ExpertFlags& flags, int64_t blocks) {
  const std::vector<int64_t> counts =
      counts_of(flags, flags.interval.value_or(kUsualInterval), blocks);
  if (counts.empty()) return {};
  return tuned(flags, {.counts = counts,
                       .top_k = flags.top_k.value_or(1),
                       .is_dropless = flags.dropless,
                       .is_residual = flags.residual.value_or(false)});
}

ExpertSettings continued_experts(const ExpertFlags& flags, const ExpertSettings& saved,
                                 std::string_view source) {
  if (!saved.any()) {
    if (counts_of(flags, 1, std::ssize(flags.counts)).empty()) return saved;
    refuse("--num-experts contradicts {}, which has no experts; leave it out", source);
  }
  if (!could_place(flags, saved)) {
    refuse(
        "--num-experts and --expert-interval contradict {}, whose layers have {} experts; leave "
        "them out",
        source, fmt::join(saved.counts, " "));
  }
  if (flags.top_k.value_or(saved.top_k) != saved.top_k) {
    refuse("--topk {} contradicts {}, which has {}", *flags.top_k, source, saved.top_k);
  }
  if (flags.dropless && !saved.is_dropless) {
    refuse("--moe-dropless contradicts the model in {}; try --disable-moe-token-dropping", source);
  }
  if (flags.residual.value_or(saved.is_residual) != saved.is_residual) {
    refuse("--mlp-type contradicts the model in {}; leave it out", source);
  }
  return tuned(flags, saved);
}

void report_ignored_expert_flags(const Options& options, const ExpertSettings& experts) {
  const auto report_capacity = [&](std::string_view when) {
    options.report_ignored(
        {"--moe-train-capacity-factor", "--moe-eval-capacity-factor", "--moe-min-capacity"}, when);
  };
  if (!experts.any() || experts.is_dropless) {
    const std::string_view when = experts.any() ? "with dropless routing" : "without experts";
    report_capacity(when);
    options.report_ignored(
        {"--disable-moe-token-dropping", "--disable-moe-top2-2nd-expert-sampling"}, when);
  } else {
    if (!experts.drops_tokens) report_capacity("when no tokens are dropped");
    if (experts.top_k == 1)
      options.report_ignored({"--disable-moe-top2-2nd-expert-sampling"}, "with --topk 1");
  }
  if (!experts.any()) {
    options.report_ignored(
        {"--expert-interval", "--topk", "--moe-dropless", "--mlp-type", "--moe-loss-coeff"},
        "without experts");
  }
}

}  // namespace megalith
