#include "config/flags/optimizer.h"

#include "base/error.h"

namespace megalith {
namespace {

using enum OptimizerKind;

void add_muon_flags(Options& options, OptimizerFlags& flags) {
  options.add("--muon-momentum", flags.muon_momentum, kFraction, "Muon's momentum.");
  options.choice("--muon-nesterov", flags.settings.is_nesterov,
                 {{"true", true}, {"false", false}, {"1", true}, {"0", false}},
                 "Whether Muon uses Nesterov momentum. Without a value, it does.");
  options.value_if_bare("--muon-nesterov", "true");
  options.add("--muon-ns-steps", flags.settings.newton_schulz_steps, {.least = 1, .most = 99},
              "Newton-Schulz steps that orthogonalise each matrix's update.");
  options.add("--muonadamw-beta1", flags.muon_beta1, kFraction,
              "With Muon, the beta1 of AdamW, which updates the embeddings, norms and biases.");
  options.add("--muonadamw-beta2", flags.muon_beta2, kFraction, "With Muon, the beta2 of AdamW.");
  options.add("--muonadamw-eps", flags.muon_epsilon, kPositiveFloat,
              "With Muon, the epsilon of AdamW.");
}

void add_qk_clip_flags(Options& options, QkClipSettings& settings) {
  options.toggle("--qk-clip", settings.is_on,
                 "QK-clip: after each update, scales down the query and key weights of the heads "
                 "whose attention logits exceeded --qk-clip-threshold.");
  options.add("--qk-clip-threshold", settings.threshold, kPositiveFloat,
              "The largest attention logit that QK-clip allows.");
  options.add("--qk-clip-alpha", settings.alpha, kFraction,
              "The queries get this power of QK-clip's factor, and the keys the rest.");
  options.alias("--muonclip-t", "--qk-clip-threshold");
  options.alias("--muonclip-alpha", "--qk-clip-alpha");
}

void add_sophia_flags(Options& options, OptimizerFlags& flags) {
  options.add("--sophiag-beta1", flags.sophia_beta1, kFraction,
              "The decay rate of sophiag's momentum.");
  for (const char* name : {"--sophiag-beta2", "--sophiag-rho"})
    options.no_effect(name, Arity::kOne, "as in ALCF's fork, sophiag never estimates its Hessian.");
}

void report_ignored_flags(const Options& options, const OptimizerFlags::Choice& choice) {
  const OptimizerKind kind = choice.kind;
  const auto only_with = [&](bool is_read, std::initializer_list<std::string_view> names) {
    if (!is_read) options.report_ignored(names, "with this --optimizer");
  };
  const bool has_both_moments = kind == kAdam || kind == kLamb;
  only_with(has_both_moments || (kind == kLion && !choice.is_sophia),
            {"--adam-beta1", "--adam-beta2"});
  only_with(choice.is_sophia, {"--sophiag-beta1"});
  only_with(has_both_moments || kind == kAdagrad, {"--adam-eps"});
  only_with(has_both_moments, {"--no-bias-correction"});
  only_with(kind == kAdam, {"--adam-l2-decay"});
  only_with(kind == kSgd, {"--sgd-momentum"});
  only_with(kind == kLamb, {"--lamb-min-trust", "--lamb-max-trust", "--lamb-eps-inside-sqrt"});
  only_with(kind == kMuon, {"--muon-momentum", "--muon-nesterov", "--muon-ns-steps",
                            "--muonadamw-beta1", "--muonadamw-beta2", "--muonadamw-eps"});
}

bool uses_qk_clip(const Options& options, const OptimizerFlags& flags) {
  if (flags.choice.has_qk_clip && options.is_turned_off("--qk-clip"))
    refuse("--no-qk-clip contradicts --optimizer muonclip; give --optimizer muon");
  const bool is_on = flags.choice.has_qk_clip || flags.settings.qk_clip.is_on;
  if (!is_on)
    options.report_ignored({"--qk-clip-threshold", "--qk-clip-alpha"}, "without --qk-clip");
  return is_on;
}

void check(const OptimizerFlags& flags) {
  for (const auto& [name, decay] :
       {std::pair{"--adam-beta1", flags.settings.beta1},
        {"--adam-beta2", flags.settings.beta2},
        {"--ema-decay", double{static_cast<float>(flags.settings.ema_decay)}},
        {"--sophiag-beta1", flags.sophia_beta1},
        {"--muon-momentum", flags.muon_momentum},
        {"--muonadamw-beta1", flags.muon_beta1},
        {"--muonadamw-beta2", flags.muon_beta2}}) {
    if (decay == 1) refuse("{} must be below 1", name);
  }
  if (flags.settings.min_trust_ratio > flags.settings.max_trust_ratio) {
    refuse("--lamb-min-trust {} must not be above --lamb-max-trust {}",
           flags.settings.min_trust_ratio, flags.settings.max_trust_ratio);
  }
}

}  // namespace

void add_optimizer_flags(Options& options, OptimizerFlags& flags) {
  OptimizerSettings& settings = flags.settings;
  options.section("Optimizer");
  options.choice("--optimizer", flags.choice,
                 {{"adam", {kAdam}},
                  {"adamw", {kAdam}},
                  {"sgd", {kSgd}},
                  {"lamb", {kLamb}},
                  {"lion", {kLion}},
                  {"adagrad", {kAdagrad}},
                  {"muon", {kMuon}},
                  {"muonclip", {.kind = kMuon, .has_qk_clip = true}},
                  {"apex.adam", {kAdam}},
                  {"apex.sgd", {kSgd}},
                  {"sophiag", {.kind = kLion, .is_sophia = true}},
                  {"ds.fusedlamb", {kLamb}},
                  {"ipex.lamb", {.kind = kLamb, .is_intels = true}},
                  {"ipex.fusedlamb", {.kind = kLamb, .is_intels = true}}},
                 "The optimizer. All Adam variants use decoupled weight decay (AdamW), and all "
                 "LAMB variants use DeepSpeed's formula. sophiag is Lion with both betas set to "
                 "--sophiag-beta1, as in ALCF's fork. muonclip is muon with --qk-clip.");
  options.add("--clip-grad", settings.clip, kNonNegativeFloat,
              "Gradient clipping: the maximum global L2 norm of the gradient; 0 disables it.");
  options.add("--adam-beta1", settings.beta1, kFraction,
              "The decay rate of the first moment in Adam and LAMB. In Lion, the weight of the "
              "momentum in the update.");
  options.add("--adam-beta2", settings.beta2, kFraction,
              "The decay rate of the second moment in Adam and LAMB, and of the momentum in Lion.");
  options.add("--adam-eps", flags.epsilon, kPositiveFloat,
              "The epsilon added to the square root of the second moment in Adam, LAMB and "
              "Adagrad. Default: 1e-8, or 1e-10 in Adagrad.");
  options.toggle("--adam-l2-decay", settings.has_l2_decay,
                 "Adam adds the weight decay to the gradient, as torch.optim.Adam does.");
  options.toggle_off("--no-bias-correction", settings.corrects_bias,
                     "Disables bias correction in Adam and LAMB.");
  options.toggle("--bf16-optimizer-state", flags.has_bf16_state,
                 "With --bf16, Adam keeps its moments in bf16, has no fp32 master weights, and "
                 "uses stochastic rounding. This takes 10 bytes per parameter instead of 18.");
  options.add("--ema-decay", settings.ema_decay, kFraction,
              "Keeps an exponential moving average (EMA) of the weights with this decay, such as "
              "0.999. eval, generate, export and average take it with --use-ema. 0 keeps none.");
  options.add("--sgd-momentum", settings.momentum, kFraction, "SGD's momentum.");
  options.add("--lamb-min-trust", settings.min_trust_ratio, kNonNegativeFloat,
              "LAMB's minimum trust ratio.");
  options.add("--lamb-max-trust", settings.max_trust_ratio, kNonNegativeFloat,
              "LAMB's maximum trust ratio.");
  options.toggle("--lamb-eps-inside-sqrt", settings.has_epsilon_inside_root,
                 "LAMB adds --adam-eps to the second moment before taking the square root.");
  add_muon_flags(options, flags);
  add_qk_clip_flags(options, settings.qk_clip);
  add_sophia_flags(options, flags);
}

OptimizerSettings to_optimizer_settings(const Options& options, const OptimizerFlags& flags) {
  check(flags);
  OptimizerSettings settings = flags.settings;
  settings.kind = flags.choice.kind;
  report_ignored_flags(options, flags.choice);
  settings.qk_clip.is_on = uses_qk_clip(options, flags);
  if (flags.choice.is_intels) note("--optimizer: LAMB follows DeepSpeed's formula, not Intel's");
  settings.epsilon = flags.epsilon.value_or(settings.kind == kAdagrad ? 1e-10 : settings.epsilon);
  if (settings.kind != kAdam) settings.has_l2_decay = false;
  // With a Hessian of zero, Sophia steps by the sign of its updated moment.
  if (flags.choice.is_sophia) settings.beta1 = settings.beta2 = flags.sophia_beta1;
  if (settings.kind == kMuon) {
    settings.beta1 = flags.muon_beta1;
    settings.beta2 = flags.muon_beta2;
    settings.epsilon = flags.muon_epsilon;
    settings.corrects_bias = true;
    settings.momentum = flags.muon_momentum;
  }
  return settings;
}

DType to_master_type(const OptimizerFlags& flags, DType precision, bool is_offloaded) {
  if (!flags.has_bf16_state) return DType::kF32;
  if (precision != DType::kBF16)
    refuse("--bf16-optimizer-state needs --bf16, and this run is in {}", name_of(precision));
  if (flags.choice.kind != kAdam)
    refuse("--bf16-optimizer-state needs --optimizer adam; the others keep their state in fp32");
  if (is_offloaded) {
    refuse(
        "--bf16-optimizer-state cannot be combined with offloading; leave out either it, or "
        "--offload-optimizer, --cpu-optimizer and --offload-param");
  }
  return DType::kBF16;
}

}  // namespace megalith
