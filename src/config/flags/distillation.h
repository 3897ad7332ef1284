// Megatron-DeepSpeed's flags for knowledge distillation.
#pragma once

#include "config/options/options.h"
#include "train/job.h"

namespace megalith {

struct DistillationFlags {
  bool kd = false;
  bool mos = false;
  Path teacher;
  Distillation settings;
  // These are only checked against the teacher.
  std::optional<int64_t> layers;
  std::optional<int64_t> hidden;
  std::optional<int64_t> heads;
  std::vector<std::string> experts;
};

void add_distillation_flags(Options& options, DistillationFlags& flags);

/// Opens the teacher, and refuses one that cannot teach the job's model. The job's data, tokenizer
/// and model must already be set.
void set_distillation(World& world, const Options& options, const DistillationFlags& flags,
                      const std::optional<Checkpoint>& resumed, Job& job);

}  // namespace megalith
