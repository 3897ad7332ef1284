// Maps the keys of DeepSpeed's JSON config onto flags, and lists the keys that have no effect.
#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cmath>

#include "config/deepspeed/json_settings.h"
#include "config/flags/train.h"

namespace megalith {
namespace {

std::string lower_case(std::string word) {
  std::ranges::transform(word, word.begin(), [](unsigned char c) { return std::tolower(c); });
  return word;
}

/// Maps a key onto `flag`. If `excludes_rival`, it also conflicts with the flag `rival`.
void map_unless_rival(JsonSettings& json, const char* key, const char* flag, const char* rival,
                      bool excludes_rival) {
  if (excludes_rival && json.word(key) && json.is_typed(rival)) return json.yield_to(key, rival);
  json.map(key, flag);
}

/// The two 16-bit types exclude each other.
void map_precision(JsonSettings& json, const char* flag, const char* rival) {
  if (json.boolean("enabled") == true && json.is_typed(rival))
    return json.yield_to("enabled", rival);
  json.map_toggle("enabled", flag);
}

/// Where the flags win, the keys only add to them until two of the three sizes are known.
void read_batch(JsonSettings& json) {
  constexpr std::pair<const char*, const char*> kSizes[] = {
      {"train_micro_batch_size_per_gpu", "--micro-batch-size"},
      {"train_batch_size", "--global-batch-size"},
      {"gradient_accumulation_steps", "--gradient-accumulation-steps"}};
  json.section("");
  for (const auto& [key, flag] : kSizes) {
    const auto known = std::ranges::count_if(
        kSizes, [&](const auto& size) { return json.options().given(size.second); });
    if (json.is_overridable() && known >= 2 && !json.is_typed(flag) && json.word(key)) {
      json.list_as_overridden(key, "is derived anew");
    } else {
      json.map(key, flag);
    }
  }
  if (json.options().given("--global-batch-size") && !json.options().given("--micro-batch-size")) {
    json.set_default("gradient_accumulation_steps", "--gradient-accumulation-steps", "1");
  }
}

/// Gradients travel in fp32 or bf16. fp16, which lacks the range, is reported as having no effect.
void read_communication_type(JsonSettings& json) {
  const char* key = "communication_data_type";
  const std::string type = lower_case(json.word(key).value_or(""));
  if (type == "bf16" || type == "bfp16") {
    json.set(key, "--grad-reduce-in-bf16", "true");
  } else if (type == "fp32") {
    json.set(key, "--grad-reduce-in-bf16", "false");
  } else {
    json.ignore({key});
  }
}

void read_gradients(JsonSettings& json) {
  json.section("");
  json.map("gradient_clipping", "--clip-grad");
  read_communication_type(json);
  json.ignore({"prescale_gradients", "gradient_predivide_factor",
               "seq_parallel_communication_data_type", "sparse_gradients", "disable_allgather"});
  json.ignore({"fp32_allreduce", "managed_gradient_accumulation"});
  if (lower_case(json.word("gradient_allreduce_op").value_or("mean")) != "mean")
    json.refuse_key("gradient_allreduce_op",
                    "must be mean; summing over the ranks is not supported");
  json.section("data_types");
  // DeepSpeed's param_dtype must agree with its fp16 and bf16 sections, which are read.
  json.ignore({"grad_accum_dtype", "param_dtype", "buffer_dtype"});
  json.unsupported({"keep_in_fp32_modules"});
}

/// Applies DeepSpeed's optimizer defaults where they differ from the flags' defaults.
void set_optimizer_defaults(JsonSettings& json, const std::string& type) {
  const bool is_decoupled = type == "adamw" || json.boolean("adam_w_mode").value_or(type == "adam");
  const bool is_torch_adamw = is_decoupled && json.boolean("torch_adam").value_or(false);
  json.set_default("lr", "--lr", type == "adagrad" ? "1e-2" : "1e-3");
  json.set_default("weight_decay", "--weight-decay", is_torch_adamw ? "0.01" : "0");
  if (type == "sgd") json.set_default("momentum", "--sgd-momentum", "0");
}

void read_optimizer(JsonSettings& json) {
  json.section("optimizer");
  const std::string type = lower_case(json.word("type").value_or(""));
  if (json.word("type")) json.set("type", "--optimizer", type);
  json.ignore({"legacy_fusion"});
  json.section("optimizer.params");
  json.map("lr", "--lr");
  json.list("betas", 2);
  json.map("betas.0", "--adam-beta1");
  json.map("betas.1", "--adam-beta2");
  json.map("eps", "--adam-eps");
  json.map("weight_decay", "--weight-decay");
  json.map("momentum", type == "muon" ? "--muon-momentum" : "--sgd-momentum");
  json.map_toggle("bias_correction", "--no-bias-correction", /*is_negated=*/true);
  json.map_toggle("eps_inside_sqrt", "--lamb-eps-inside-sqrt");
  json.map("min_coeff", "--lamb-min-trust");
  json.map("max_coeff", "--lamb-max-trust");
  json.ignore({"torch_adam", "fused", "foreach", "set_grad_none", "fp32_optimizer_states"});
  json.unsupported({"amsgrad", "nesterov", "dampening", "lr_decay", "maximize", "per_head_muon"});
  json.unsupported({"max_grad_norm"}, "use gradient_clipping");
  if (!type.empty()) set_optimizer_defaults(json, type);
  json.only_if(type != "adamw");
  json.map_toggle("adam_w_mode", "--adam-l2-decay", /*is_negated=*/true);
}

void read_scheduler(JsonSettings& json) {
  json.section("scheduler");
  // Without the override, a scheduler's keys win over Megatron's flags for the same things.
  const bool flags_win = json.is_overridable();
  map_unless_rival(json, "type", "--ds-scheduler", "--lr-decay-style", flags_win);
  const bool decays_linearly = json.word("type") == "WarmupDecayLR";
  json.section("scheduler.params");
  json.map("warmup_min_lr", "--warmup-min-lr");
  map_unless_rival(json, "warmup_max_lr", "--warmup-max-lr", "--lr", flags_win);
  if (decays_linearly && !(flags_win && json.is_typed("--lr")))
    json.set_default("warmup_max_lr", "--warmup-max-lr", "1e-3");
  map_unless_rival(json, "warmup_num_steps", "--warmup-num-steps", "--lr-warmup-iters", flags_win);
  json.map("warmup_type", "--warmup-type");
  json.map("total_num_steps", "--total-num-steps");
  json.map("warmup_min_ratio", "--warmup-min-ratio");
  json.map("cos_min_ratio", "--cos-min-ratio");
  if (json.word("last_batch_iteration").value_or("-1") != "-1") {
    json.refuse_key("last_batch_iteration", "must be -1; a checkpoint holds the position");
  }
}

void read_fp16(JsonSettings& json) {
  json.section("fp16");
  map_precision(json, "--fp16", "--bf16");
  json.ignore({"auto_cast", "fp16_master_weights_and_grads"});
  json.only_if(json.options().given("--fp16"));
  if (json.word("loss_scale") == "0") {
    json.exclude("loss_scale", "--loss-scale");
  } else {
    json.map("loss_scale", "--loss-scale");
  }
  const char* power_key = "initial_scale_power";
  if (const auto word = json.word(power_key)) {
    const auto power = parse_number<int64_t>(json.source_of(power_key), *word, {0, 99});
    json.set(power_key, "--initial-loss-scale", fmt::to_string(std::exp2(power)));
  }
  json.set_default(power_key, "--initial-loss-scale", "65536");
  json.map("loss_scale_window", "--loss-scale-window");
  json.map("hysteresis", "--hysteresis");
  json.map_toggle("consecutive_hysteresis", "--consecutive-hysteresis");
  json.map("min_loss_scale", "--min-loss-scale");
}

void read_bf16(JsonSettings& json) {
  json.section("");
  const std::string_view spelling = json.has("bf16") ? "bf16" : "bfloat16";
  for (const char* name : {"bf16", "bfloat16"}) {
    json.section(name);
    json.only_if(name == spelling);
    map_precision(json, "--bf16", "--fp16");
    json.ignore({"immediate_grad_update", "check_grad_overflow", "auto_cast", "loss_scale",
                 "initial_scale_power", "loss_scale_window", "hysteresis", "min_loss_scale"});
    json.ignore({"check_overflow", "bf16_master_weights_and_grads", "bf16_optimizer_states"});
  }
}

void read_offload(JsonSettings& json, const char* section, const char* flag) {
  json.section(fmt::format("zero_optimization.{}", section));
  const std::optional<std::string> device = json.word("device");
  if (device == "none") {
    json.exclude("device", flag);
  } else {
    const bool needs_other_stage = std::string_view(flag) == "--offload-param" &&
                                   to_text(json.options().setting("--zero-stage").value) != "3";
    map_unless_rival(json, "device", flag, "--zero-stage", needs_other_stage);
  }
  json.ignore({"ratio", "pin_memory", "buffer_count", "buffer_size", "max_in_cpu", "pipeline_read",
               "pipeline_write", "fast_init", "super_offload", "cpuadam_cores_perc"});
  json.only_if(to_text(json.options().setting(flag).value) == "nvme");
  json.map("nvme_path", "--nvme-path");
}

/// The keys of `zero_optimization` that change only speed, memory or DeepSpeed's own files.
void skip_zero_tuning(JsonSettings& json) {
  json.ignore({"reduce_bucket_size", "allgather_bucket_size", "reduce_scatter", "overlap_comm",
               "allgather_partitions", "contiguous_gradients", "round_robin_gradients",
               "sub_group_size", "parameter_alignment", "retain_gpu_grad_partition_until_step"});
  for (const std::string key : {"max_live_parameters", "max_reuse_distance", "prefetch_bucket_size",
                                "param_persistence_threshold", "model_persistence_threshold",
                                "module_granularity_threshold", "use_all_reduce_for_fetch_params",
                                "allgather_sequential", "gather_16bit_weights_on_model_save"}) {
    json.ignore({key, "stage3_" + key});
  }
  json.ignore({"mics_hierarchical_params_gather", "memory_efficient_linear",
               "use_multi_rank_bucket_allreduce", "leaf_module", "reflow", "zeropp_loco_param",
               "save_muon_momentum_buffer_in_memory"});
  json.ignore({"cpu_offload_use_pin_memory", "ignore_unused_parameters", "legacy_stage1",
               "override_module_apply", "compute_grad_norm", "enable_sanity_checks",
               "log_trace_cache_warnings"});
  json.ignore({"elastic_checkpoint", "load_from_fp32_weights", "pipeline_loading_checkpoint",
               "stage3_gather_fp16_weights_on_model_save"});
}

/// DeepSpeed reads these keys only in stage 3. hpZ is off at a size of 1, and MiCS below 1.
void read_hybrid_sharding(JsonSettings& json) {
  json.section("zero_optimization");
  json.only_if(to_text(json.options().setting("--zero-stage").value) == "3");
  for (const auto& [key, least] :
       {std::pair{"zero_hpz_partition_size", 2}, {"mics_shard_size", 1}}) {
    const std::optional<std::string> size = json.word(key);
    if (size && parse_number<int64_t>(json.source_of(key), *size) >= least)
      json.set(key, "--zero-shard-size", *size);
  }
}

void read_zero(JsonSettings& json) {
  json.section("");
  json.ignore(
      {"zero_allow_untested_optimizer", "zero_force_ds_cpu_optimizer", "allgather_size", "aio"});
  if (const char* key = "zero_optimization"; json.holds_boolean(key))  // The legacy boolean form.
    return json.set(key, "--zero-stage", json.boolean(key) == true ? "1" : "0");
  json.section("zero_optimization");
  map_unless_rival(json, "stage", "--zero-stage", "--use-distributed-optimizer",
                   json.word("stage") != "1");
  for (const auto& [key, flag] : {std::pair{"cpu_offload", "--offload-optimizer"},
                                  {"cpu_offload_param", "--offload-param"},
                                  {"cpu_offload_params", "--offload-param"}}) {
    if (json.boolean(key) == true) json.set(key, flag, "cpu");
  }
  skip_zero_tuning(json);
  json.unsupported({"zero_quantized_weights", "zero_quantized_gradients",
                    "zero_quantized_nontrainable_weights"});
  json.unsupported_if_present({"zenflow"});
  read_hybrid_sharding(json);
  read_offload(json, "offload_optimizer", "--offload-optimizer");
  read_offload(json, "offload_param", "--offload-param");
}

/// A size of 0 or 1 means that DeepSpeed does not split the model, which Megatron's flag still may.
void map_parallel_size(JsonSettings& json, const char* key, const char* flag) {
  if (const std::string size = json.word(key).value_or("1"); size != "0" && size != "1")
    json.set(key, flag, size);
}

void read_parallelism(JsonSettings& json) {
  json.section("");
  map_parallel_size(json, "sequence_parallel_size", "--ds-sequence-parallel-size");
  json.ignore({"data_parallel_size", "pipeline", "use_data_before_expert_parallelism"});
  json.unsupported({"expert_parallel"}, "use --moe-expert-parallel-size");
  json.section("tensor_parallel");
  map_parallel_size(json, "autotp_size", "--tensor-model-parallel-size");
  json.ignore({"dtype", "tp", "tensor_parallel", "tp_overlap_comm", "vocab_parallel_lm_head",
               "vocab_parallel_ce_backend", "vocab_parallel_embedding", "injection_policy_tuple",
               "partition_config", "preset_model", "keep_module_on_host", "kernel_inject",
               "replace_with_kernel_inject"});
}

void read_checkpointing(JsonSettings& json) {
  json.section("activation_checkpointing");
  json.map_toggle("partition_activations", "--partition-activations");
  json.map_toggle("cpu_checkpointing", "--checkpoint-in-cpu");
  json.ignore({"contiguous_memory_optimization", "synchronize_checkpoint_boundary", "profile",
               "number_checkpoints"});
  json.section("checkpoint");
  json.ignore({"load_universal", "tag_validation", "use_node_local_storage", "parallel_write",
               "universal_skip_expert_fp32", "checkpoint_serialization", "writer"});
}

/// Enters a section whose keys apply only if it is enabled, and returns whether it is.
bool open_if_enabled(JsonSettings& json, const char* section) {
  json.section(section);
  const bool is_enabled = json.boolean("enabled").value_or(false);
  json.only_if(is_enabled);
  return is_enabled;
}

/// An empty string means unset.
void map_text(JsonSettings& json, const char* key, const char* flag) {
  if (json.word(key) != "") json.map(key, flag);
}

void read_monitors(JsonSettings& json) {
  for (const auto& [section, flag] :
       {std::pair{"tensorboard", "--ds-tensorboard-dir"}, {"csv_monitor", "--ds-csv-dir"}}) {
    const bool is_enabled = open_if_enabled(json, section);
    const Path folder = json.word("output_path").value_or("");
    const std::string job = json.word("job_name").value_or("DeepSpeedJobName");
    if (is_enabled) json.set("output_path", flag, folder / job);
  }
  open_if_enabled(json, "wandb");
  map_text(json, "project", "--wandb-project");
  if (json.word("project") == "") {
    note(
        "warning: wandb.project is empty, so nothing goes to Weights & Biases unless "
        "--wandb-project or WANDB_PROJECT names a project");
  }
  json.set_default("project", "--wandb-project", "deepspeed");
  map_text(json, "group", "--wandb-group");
  map_text(json, "team", "--wandb-team");
}

void read_reports(JsonSettings& json) {
  json.section("");
  json.map("steps_per_print", "--steps-per-print");
  json.map_toggle("wall_clock_breakdown", "--wall-clock-breakdown");
  json.ignore({"dump_state", "memory_breakdown", "timers", "log_level"});
  open_if_enabled(json, "flops_profiler");
  json.map("profile_step", "--flops-profile-step");
  json.set_default("profile_step", "--flops-profile-step", "1");
  map_text(json, "output_file", "--flops-profile-file");
  json.ignore({"module_depth", "top_modules", "detailed", "recompute_fwd_factor"});
  open_if_enabled(json, "comms_logger");
  json.map_toggle("verbose", "--log-communication-verbose");
  json.ignore({"prof_all", "prof_ops", "debug"});
  json.section("comms_logger");
  json.map_toggle("enabled", "--log-communication");
}

void read_other_features(JsonSettings& json) {
  json.section("");
  json.ignore({"dataloader_drop_last", "compile", "graph_harvesting", "disable_python_gc",
               "deterministic_mode", "datastates_ckpt", "vocabulary_size"});
  json.unsupported({"torch_autocast"}, "enable bf16 or fp16 instead");
  json.unsupported({"quantization", "hifloat8"}, "disable it, and see --fp8");
  json.unsupported({"compression_training", "amp", "quantize_training", "progressive_layer_drop",
                    "eigenvalue", "elasticity", "autotuning", "hybrid_engine", "nebula", "comet"},
                   "disable it");
  json.unsupported_if_present({"sparse_attention", "weight_quantization"});
}

struct DeepSpeedFlags {
  bool is_enabled = false;
  Path config;
  bool is_overridden = false;
};

void read_config(Options& options, const DeepSpeedFlags& flags) {
  if (!flags.is_enabled)
    return options.report_ignored({"--deepspeed_config", "--override-deepspeed-config"},
                                  "without --deepspeed");
  if (flags.config.empty())
    return options.report_ignored({"--deepspeed", "--override-deepspeed-config"},
                                  "without a JSON file");
  JsonSettings json(options, flags.config, flags.is_overridden);
  bool has_read_all = true;  // Otherwise keys that are fine would count as unknown.
  for (const auto read : {read_batch, read_gradients, read_optimizer, read_scheduler, read_fp16,
                          read_bf16, read_zero, read_parallelism, read_checkpointing, read_monitors,
                          read_reports, read_curriculum, read_other_features}) {
    has_read_all &= options.problems().check([&] { read(json); });
  }
  if (has_read_all) json.finish();
  if (options.given("--fp16")) options.set_default("--loss-scale-rule", "deepspeed", "--deepspeed");
}

}  // namespace

void add_deepspeed_config_flags(Options& options) {
  const auto flags = std::make_shared<DeepSpeedFlags>();
  options.section("DeepSpeed config", OnResume::kPerJob);
  options.toggle("--deepspeed", flags->is_enabled, "Reads --deepspeed_config.");
  options.add("--deepspeed_config", flags->config,
              "DeepSpeed's JSON config, whose keys are mapped onto flags. A setting given in both "
              "places must have the same value.");
  options.toggle("--override-deepspeed-config", flags->is_overridden,
                 "Lets the flags win where they contradict the JSON, whose batch sizes are then "
                 "derived anew. Each override is listed.");
  options.after_parsing([flags](Options& parsed) { read_config(parsed, *flags); });
}

}  // namespace megalith
