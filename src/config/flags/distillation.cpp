#include "config/flags/distillation.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "infer/saved_model.h"
#include "models/registry.h"

namespace megalith {
namespace {

constexpr const char* kTeacherFlag = "--load-teacher";

/// For a resumed run, a --save folder stands for the checkpoint in it that was the teacher so far.
Path teacher_path(const Path& named, const std::optional<Checkpoint>& resumed) {
  if (!resumed) return named;
  const Json stored =
      resumed->training().value(Json::json_pointer("/settings") / kTeacherFlag / "value", Json());
  if (!stored.is_string()) return named;
  const Path kept = stored.get<std::string>();
  std::error_code ignored;
  const bool is_there = std::filesystem::equivalent(kept.parent_path(), named, ignored) &&
                        is_present(kept / kManifestFile);
  return is_there ? kept : named;
}

void check_teacher_shape(const DistillationFlags& flags, const SavedModel& teacher) {
  const auto contradicts = [&](const char* flag, const auto& given, const auto& found) {
    refuse("{} {} contradicts the teacher {}, which has {}; leave it out", flag, given,
           teacher.folder.string(), found);
  };
  const auto require = [&](const char* flag, std::optional<int64_t> given, int64_t found) {
    if (given && *given != found) contradicts(flag, *given, found);
  };
  const ModelConfig& model = *teacher.config;
  require("--num-layers-teacher", flags.layers, model.layers);
  require("--hidden-size-teacher", flags.hidden, model.hidden);
  require("--num-attention-heads-teacher", flags.heads, model.attention.heads.queries);
  if (flags.experts.empty()) return;

  // As --num-experts, it has one count for all MoE layers or one for each, and 1 is a dense layer.
  const std::vector<int64_t> counts = model.experts.sparse_counts();
  std::vector<int64_t> given;
  for (const std::string& word : flags.experts) {
    if (const auto count = parse_number<int64_t>("--num-experts-teacher", word, kSize); count > 1)
      given.push_back(count);
  }
  if (flags.experts.size() == 1 && !given.empty() && !counts.empty())
    given.resize(counts.size(), int64_t{given.front()});
  if (given == counts) return;
  contradicts("--num-experts-teacher", fmt::to_string(fmt::join(flags.experts, " ")),
              counts.empty() ? "no experts" : fmt::to_string(fmt::join(counts, " ")));
}

/// The null tokenizer does not say what its ids stand for.
bool names_its_tokens(const Tokenizer* tokenizer) {
  return tokenizer != nullptr && tokenizer->stamp().fingerprint != kAnyTokenizer;
}

std::string first_difference(const Tokenizer& teacher, const Tokenizer& student) {
  for (int32_t id = 0; id < std::min(teacher.size(), student.size()); ++id) {
    const std::string of_teacher = teacher.decode({&id, 1});
    const std::string of_student = student.decode({&id, 1});
    if (of_teacher != of_student)
      return fmt::format("id {} is '{}' there, and '{}' for the student", id, of_teacher,
                         of_student);
  }
  return fmt::format("its tokenizer has {} tokens, and the student's has {} that are not the same",
                     teacher.size(), student.size());
}

/// Only a tokenizer can tell padding from other tokens. Where one is missing, the sizes must agree.
void check_teacher_vocabulary(const SavedModel& teacher, const Tokenizer* tokenizer,
                              const Job& job) {
  const auto differs = [&](const std::string& how) {
    refuse("the teacher {} has another vocabulary: {}; distillation needs the same tokens in both",
           teacher.folder.string(), how);
  };
  const bool can_compare = names_its_tokens(tokenizer) && names_its_tokens(job.tokenizer.get());
  if (can_compare && tokenizer->fingerprint() != job.tokenizer->fingerprint())
    differs(first_difference(*tokenizer, *job.tokenizer));

  const int64_t teacher_ids = teacher.config->vocabulary.size;
  const int64_t student_ids = job.trainer.model->vocabulary.size;
  const auto tokens = [](const Tokenizer* own, int64_t ids) {
    return own != nullptr ? std::min(own->size(), ids) : ids;
  };
  const int64_t needed = tokens(job.tokenizer.get(), student_ids);
  const bool has_them = can_compare ? teacher_ids >= needed
                                    : teacher_ids == student_ids || teacher_ids == needed ||
                                          tokens(tokenizer, teacher_ids) == needed;
  if (has_them) return;
  differs(fmt::format("it has {} ids, and the student has {}{}", teacher_ids, student_ids,
                      can_compare ? "" : ", with no tokenizers that show the rest to be padding"));
}

/// With the student's number of ids, so that both heads are split alike over tensor-parallel ranks.
ModelConfigPtr with_ids_of(const ModelConfig& student, SavedModel& teacher) {
  std::unique_ptr<ModelConfig> model = clone(*teacher.config);
  const int64_t ids = model->vocabulary.size = student.vocabulary.size;
  model->vocabulary.multiple = student.vocabulary.multiple;
  for (const auto& [name, shape] : teacher.weights.shapes()) {
    if (name == "embedding.words" || name == "head.weight")
      teacher.weights.resize(name, {ids, shape.columns});
    if (name == "head.bias") teacher.weights.resize(name, {1, ids});
  }
  return model;
}

}  // namespace

void add_distillation_flags(Options& options, DistillationFlags& flags) {
  Distillation& settings = flags.settings;
  options.section("Knowledge distillation");
  options.toggle("--kd", flags.kd,
                 "Adds B T^2 KL(teacher || student) at the temperature T, averaged over the "
                 "targets, to the loss. It is logged as kd_loss.");
  options.toggle("--mos", flags.mos,
                 "Mixture-of-Students: the same as --kd, but it is logged as mos_loss.");
  options.add(kTeacherFlag, flags.teacher,
              "The teacher: a --save folder, one checkpoint in it, or a Hugging Face folder. It "
              "may have any architecture, but needs the student's tokens.");
  options.add("--kd-temp", settings.temperature, {.least = 1e-3, .most = 1e3},
              "The temperature T of both softmaxes.");
  options.add("--kd-beta-ce", settings.weight, kNonNegativeFloat,
              "The weight B of the distillation loss.");
  options.add("--kd-alpha-ce", settings.label_weight, kNonNegativeFloat,
              "The weight of the language-modelling loss; 0 learns from the teacher "
              "alone. lm_loss is logged without this weight.");
  options.add("--num-layers-teacher", flags.layers, kSize,
              "Checks the teacher's number of layers.");
  options.add("--hidden-size-teacher", flags.hidden, kSize, "Checks the teacher's hidden size.");
  options.add("--num-attention-heads-teacher", flags.heads, kSize,
              "Checks the teacher's number of attention heads.");
  options.add("--num-experts-teacher", flags.experts,
              "Checks the teacher's number of experts: one for all MoE layers, or one for each.");
}

void set_distillation(World& world, const Options& options, const DistillationFlags& flags,
                      const std::optional<Checkpoint>& resumed, Job& job) {
  if (!flags.kd && !flags.mos) {
    return options.report_ignored(
        {kTeacherFlag, "--kd-temp", "--kd-beta-ce", "--kd-alpha-ce", "--num-layers-teacher",
         "--hidden-size-teacher", "--num-attention-heads-teacher", "--num-experts-teacher"},
        "without --kd or --mos");
  }
  if (flags.teacher.empty()) refuse("{} needs {}", flags.mos ? "--mos" : "--kd", kTeacherFlag);
  if (flags.settings.weight == 0 && flags.settings.label_weight == 0)
    refuse("--kd-alpha-ce 0 and --kd-beta-ce 0 leave nothing to learn from");
  if (flags.settings.label_weight != 1)
    note("--kd-alpha-ce weighs the language-modelling loss here; Megatron-DeepSpeed ignores it");

  SavedModel teacher = open_model(world, teacher_path(flags.teacher, resumed), kTeacherFlag);
  const ModelConfig& student = *job.trainer.model;
  if (teacher.objective() != student.task().objective) {
    refuse("the teacher {} is a --model {}, which cannot read the samples of a --model {}",
           teacher.folder.string(), teacher.config->family, student.family);
  }
  check_teacher_shape(flags, teacher);
  check_positions(*teacher.config, job.trainer.seq_length, "--seq-length, for the teacher,");
  const std::unique_ptr<Tokenizer> tokenizer = supported_tokenizer(teacher);
  check_teacher_vocabulary(teacher, tokenizer.get(), job);
  // The token files may record what the student's ids stand for.
  if (names_its_tokens(tokenizer.get()) && !names_its_tokens(job.tokenizer.get())) {
    job.data.tokenizer_fingerprint = tokenizer->stamp().fingerprint;
    job.data.tokenizer_owner = "the teacher " + teacher.folder.string();
  }

  Distillation& distillation = job.trainer.distillation = flags.settings;
  distillation.vocabulary = std::min(student.vocabulary.size, teacher.config->vocabulary.size);
  distillation.teacher = with_ids_of(student, teacher);
  if (flags.mos) distillation.loss_name = "mos";
  job.start.teacher_folder = teacher.folder;
  job.start.teacher_weights = std::move(teacher.weights);
}

}  // namespace megalith
