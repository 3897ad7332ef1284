// The flags of other programs that are translated into ours.
#include "config/megatron/dialects.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <memory>

#include "base/integers.h"

namespace megalith {
namespace {

constexpr std::pair<const char*, const char*> kSpellings[] = {
    {"--rotary-base", "--rotary-position-embeddings-theta"},
    {"--norm-epsilon", "--layernorm-epsilon"},
    {"--activations-checkpoint-num-layers", "--recompute-num-layers"},
    {"--optimizer-cpu-offload", "--cpu-optimizer"},
    {"--override-opt-param-scheduler", "--override-opt_param-scheduler"},
    {"--override-lr-scheduler", "--override-opt_param-scheduler"},
    {"--use-checkpoint-opt-param-scheduler", "--use-checkpoint-opt_param-scheduler"},
    {"--use-checkpoint-lr-scheduler", "--use-checkpoint-opt_param-scheduler"},
    {"--persistent-save-interval", "--save-interval"},
    {"--pretrained-checkpoint", "--init-from"},
    {"--ckpt-step", "--load-tag"},
    {"--check-weight-hash-across-dp-replicas-interval", "--audit-interval"},
    {"--kill-switch-path", "--kill-switch-file"},
    {"--wandb-entity", "--wandb-team"},
    {"--disable-log-loss-scale-to-tensorboard", "--no-log-loss-scale-to-tensorboard"},
};

/// What a translation can do. A flag that it sets names the translated one as its source.
struct Translation {
  Options& options;
  std::string flag;
  std::string value;

  void set(const char* ours, const std::string& word = "true") const {
    options.set(ours, word, flag);
  }

  std::string text_of(const char* other) const { return to_text(options.setting(other).value); }

  int64_t number_of(const char* other) const {
    if (text_of(other).empty()) refuse("{} needs {}", flag, other);
    return parse_number<int64_t>(other, text_of(other), {.least = 0, .most = kSize.most});
  }

  /// Whether `other` is given. If not, this flag is reported as having no effect.
  bool goes_with(const char* other) const {
    if (!options.given(other)) options.report_ignored({flag}, fmt::format("without {}", other));
    return options.given(other);
  }
};

using Translate = std::function<void(const Translation&)>;

/// `target` holds the value of the flag, and must live as long as the table.
void translate_if_given(Options& options, const char* flag, std::shared_ptr<const void> target,
                        Translate translate) {
  options.after_parsing(
      [flag, target = std::move(target), translate = std::move(translate)](Options& parsed) {
        if (parsed.given(flag)) translate({parsed, flag, to_text(parsed.setting(flag).value)});
      });
}

/// The flag takes one of `words`, or any word if there are none.
void add_word_translation(Options& options, const char* flag,
                          std::initializer_list<const char*> words, const std::string& help,
                          Translate translate) {
  const auto word = std::make_shared<std::string>();
  if (words.size() == 0) {
    options.add(flag, *word, help);
  } else {
    options.choice(flag, *word, as_choices(words), help);
  }
  translate_if_given(options, flag, word, std::move(translate));
}

template <class Number>
void add_number_translation(Options& options, const char* flag, Range range,
                            const std::string& help, Translate translate) {
  const auto number = std::make_shared<std::optional<Number>>();
  options.add(flag, *number, range, help);
  translate_if_given(options, flag, number, std::move(translate));
}

void add_toggle_translation(Options& options, const char* flag, const char* help,
                            Translate translate) {
  const auto is_on = std::make_shared<bool>();
  options.toggle(flag, *is_on, help);
  translate_if_given(options, flag, is_on, std::move(translate));
}

void add_model_translations(Options& options) {
  add_toggle_translation(options, "--group-query-attention",
                         "Applies --num-query-groups, which defaults to 1.",
                         [](const Translation& t) {
                           if (!t.options.given("--num-query-groups"))
                             t.options.set_default("--num-key-value-heads", "1", t.flag);
                         });
  add_number_translation<int64_t>(
      options, "--num-query-groups", kSize,
      "With --group-query-attention, the same as --num-key-value-heads.", [](const Translation& t) {
        if (t.goes_with("--group-query-attention")) t.set("--num-key-value-heads", t.value);
      });
  add_word_translation(
      options, "--glu-activation", {"swiglu", "geglu", "reglu", "liglu"},
      "BigScience's swiglu is --swiglu, with 4 times the hidden size as the default width. Its "
      "other gates are refused.",
      [](const Translation& t) {
        if (t.value != "swiglu") {
          refuse(
              "{} {} is not supported; the nearest are swiglu, and --geglu, whose GELU is the "
              "tanh approximation",
              t.flag, t.value);
        }
        t.set("--swiglu");
        if (t.options.given("--hidden-size")) {
          t.options.set_default("--ffn-hidden-size",
                                fmt::to_string(4 * t.number_of("--hidden-size")), t.flag);
        }
      });
  add_word_translation(options, "--fp8-format", {"hybrid", "e4m3"},
                       "hybrid is --fp8. e4m3 is refused.", [](const Translation& t) {
                         if (t.value != "hybrid")
                           refuse("{} e4m3 is not supported; use hybrid, whose gradients are E5M2",
                                  t.flag);
                         t.set("--fp8");
                       });
}

void add_training_translations(Options& options) {
  add_toggle_translation(options, "--dataloader-inter-document-masking",
                         "The same as --reset-attention-mask --reset-position-ids.",
                         [](const Translation& t) {
                           t.set("--reset-attention-mask");
                           t.set("--reset-position-ids");
                         });
  for (const auto& [flag, ours] :
       {std::pair{"--lion-beta1", "--adam-beta1"}, {"--lion-beta2", "--adam-beta2"}}) {
    add_number_translation<double>(options, flag, kFraction,
                                   fmt::format("With --optimizer lion, the same as {}.", ours),
                                   [beta = ours](const Translation& t) {
                                     if (t.text_of("--optimizer") == "lion")
                                       return t.set(beta, t.value);
                                     t.options.report_ignored({t.flag}, "with this --optimizer");
                                   });
  }
  add_word_translation(options, "--eval-only", {"true", "1"}, "The same as --skip-train.",
                       [](const Translation& t) { t.set("--skip-train"); });
  add_number_translation<int64_t>(options, "--save-retain-interval", kPositive,
                                  "The same as --keep-last 1 --keep-every N.",
                                  [](const Translation& t) {
                                    t.set("--keep-every", t.value);
                                    t.options.set_default("--keep-last", "1", t.flag);
                                  });
}

void add_layout_translations(Options& options) {
  add_word_translation(options, "--activations-checkpoint-method", {"uniform", "block"},
                       "The same as --checkpoint-activations with this --recompute-method.",
                       [](const Translation& t) {
                         t.set("--checkpoint-activations");
                         t.set("--recompute-method", t.value);
                       });
  add_number_translation<int64_t>(
      options, "--num-virtual-stages-per-pipeline-rank", kRankCounts,
      "Sets --num-layers-per-virtual-pipeline-stage so that each rank has this many stages.",
      [](const Translation& t) {
        const int64_t stages =
            t.number_of(t.flag.c_str()) * t.number_of("--pipeline-model-parallel-size");
        t.set("--num-layers-per-virtual-pipeline-stage",
              fmt::to_string(divide_up(t.number_of("--num-layers"), stages)));
      });
  add_word_translation(
      options, "--data-parallel-sharding-strategy",
      {"no_shard", "optim", "optim_grads", "optim_grads_params"},
      "With --use-megatron-fsdp, --zero-stage 0, 1, 2 or 3.", [](const Translation& t) {
        const auto stage = t.value == "no_shard" ? 0 : 1 + std::ranges::count(t.value, '_');
        if (t.goes_with("--use-megatron-fsdp")) t.set("--zero-stage", fmt::to_string(stage));
      });
  add_toggle_translation(options, "--use-megatron-fsdp",
                         "Makes --zero-stage 3 the default, even with --use-distributed-optimizer.",
                         [](const Translation& t) {
                           t.options.turn_off("--use-distributed-optimizer", t.flag);
                           t.options.set_default("--zero-stage", "3", t.flag);
                         });
  options.alias("--use-custom-fsdp", "--use-megatron-fsdp");
  options.alias("--use-torch-fsdp2", "--use-megatron-fsdp");
}

/// Megatron-LM counts the steps that are done when the profile starts.
void add_profile_translations(Options& options) {
  const auto translate = [](const Translation& t) {
    if (!t.goes_with("--profile")) return;
    const auto step = [&](const char* flag, int64_t usual) {
      return t.options.given(flag) ? t.number_of(flag) : usual;
    };
    t.set("--profile_steps", fmt::format("{},{}", step("--profile-step-start", 10) + 1,
                                         step("--profile-step-end", 12)));
  };
  add_number_translation<int64_t>(options, "--profile-step-start", kNotNegative,
                                  "--profile starts after this many steps of the job. Default with "
                                  "--profile-step-end: 10.",
                                  translate);
  add_number_translation<int64_t>(
      options, "--profile-step-end", kNotNegative,
      "The last step to profile. Default with --profile-step-start: 12.", translate);
}

Translate accept_only(const std::vector<std::string>& usual, const char* advice) {
  return [usual, advice](const Translation& t) {
    if (std::ranges::count(usual, t.value) == 0)
      refuse("{} {} is not supported; {}", t.flag, t.value, advice);
    t.options.list_as_ignored(t.flag);
  };
}

/// Flags whose usual value asks for what we do anyway. Any other is refused.
void add_fixed_values(Options& options) {
  const auto add = [&](const char* flag, const std::vector<std::string>& usual,
                       const char* advice) {
    const std::string help =
        fmt::format("Only {} is accepted, which has no effect.", fmt::join(usual, " or "));
    add_word_translation(options, flag, {}, help, accept_only(usual, advice));
  };
  add("--fp8-recipe", {"delayed", "tensorwise"}, "use tensorwise, with one scale for each tensor");
  add_number_translation<double>(
      options, "--lr-warmup-init", kNotNegative, "Only 0 is accepted, which has no effect.",
      accept_only({"0"}, "leave it out, or see --ds-scheduler and --warmup-min-lr"));
  for (const char* flag :
       {"--main-grads-dtype", "--main-params-dtype", "--exp-avg-dtype", "--exp-avg-sq-dtype"})
    add(flag, {"fp32"}, "see --bf16-optimizer-state and --grad-reduce-in-bf16");
}

}  // namespace

void add_translated_flags(Options& options) {
  for (const auto& [spelling, ours] : kSpellings) options.alias(spelling, ours);
  add_model_translations(options);
  add_training_translations(options);
  add_layout_translations(options);
  add_profile_translations(options);
  add_fixed_values(options);
}

}  // namespace megalith
