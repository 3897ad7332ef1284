// The flags of the sequence-length curriculum, onto which both of DeepSpeed's JSON forms map.
#pragma once

#include <optional>
#include <string>

#include "config/options/options.h"
#include "data/curriculum.h"
#include "data/objectives/objective_settings.h"

namespace megalith {

struct CurriculumFlags {
  enum class Schedule { kNone, kLinear, kRoot, kDiscrete };

  Schedule schedule = Schedule::kNone;
  Curriculum::Method method = Curriculum::Method::kTruncate;
  std::optional<int64_t> shortest;
  std::optional<int64_t> longest;
  std::optional<int64_t> iterations;
  int64_t multiple = 8;
  double root_degree = 2;
  std::string lengths;
  std::string last_iterations;
};

void add_curriculum_flags(Options& options, CurriculumFlags& flags);

std::optional<Curriculum> to_curriculum(const CurriculumFlags& flags, int64_t seq_length);

/// Refuses an objective whose samples it cannot shorten, and reports the flags without effect.
void check_curriculum(const Options& options, const CurriculumFlags& flags, Objective objective);

}  // namespace megalith
