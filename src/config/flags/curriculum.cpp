#include "config/flags/curriculum.h"

#include <algorithm>
#include <functional>
#include <sstream>

#include "base/error.h"

namespace megalith {
namespace {

constexpr const char* kCurriculum = "--curriculum-schedule";
constexpr const char* kShortest = "--curriculum-min-seq-length";
constexpr const char* kLongest = "--curriculum-max-seq-length";
constexpr const char* kGrowthIterations = "--curriculum-iters";
constexpr const char* kLengthStep = "--curriculum-seq-length-step";
constexpr const char* kRootDegree = "--curriculum-root-degree";
constexpr const char* kLengths = "--curriculum-seq-lengths";
constexpr const char* kLastIterations = "--curriculum-last-iters";
constexpr const char* kMethod = "--curriculum-method";

std::vector<int64_t> listed_numbers(const char* flag, const std::string& text) {
  std::vector<int64_t> numbers;
  std::istringstream fields(text);
  for (std::string field; std::getline(fields >> std::ws, field, ',');)
    numbers.push_back(parse_number<int64_t>(flag, field, kSize));
  return numbers;
}

void set_discrete_schedule(const CurriculumFlags& flags, Curriculum& curriculum) {
  curriculum.lengths = listed_numbers(kLengths, flags.lengths);
  const auto& ends = curriculum.last_iterations =
      listed_numbers(kLastIterations, flags.last_iterations);
  if (curriculum.lengths.size() != ends.size() + 1) {
    refuse("{} fixed_discrete needs one more of {} than of {}, but they have {} and {}",
           kCurriculum, kLengths, kLastIterations, curriculum.lengths.size(), ends.size());
  }
  if (std::ranges::adjacent_find(ends, std::greater_equal()) != ends.end())
    refuse("{} {} must increase", kLastIterations, flags.last_iterations);
}

void set_root_schedule(const CurriculumFlags& flags, Curriculum& curriculum) {
  if (!flags.shortest || !flags.iterations)
    refuse("{} needs {}", kCurriculum, flags.shortest ? kGrowthIterations : kShortest);
  curriculum.shortest = *flags.shortest;
  curriculum.longest = flags.longest.value_or(std::max(curriculum.seq_length, *flags.shortest));
  curriculum.iterations = *flags.iterations;
  curriculum.multiple = flags.multiple;
  if (flags.schedule == CurriculumFlags::Schedule::kRoot)
    curriculum.root_degree = flags.root_degree;
  if (curriculum.shortest > curriculum.longest) {
    refuse("{} {} must not be above {} {}", kShortest, curriculum.shortest, kLongest,
           curriculum.longest);
  }
  if (curriculum.length_at(1) == 0) {
    refuse("{} {} rounds the first length down to 0; it must not be above {} {}", kLengthStep,
           flags.multiple, kShortest, curriculum.shortest);
  }
}

}  // namespace

void add_curriculum_flags(Options& options, CurriculumFlags& flags) {
  using enum CurriculumFlags::Schedule;
  options.section("Sequence-length curriculum");
  options.choice(kCurriculum, flags.schedule,
                 {{"fixed_linear", kLinear}, {"fixed_root", kRoot}, {"fixed_discrete", kDiscrete}},
                 "Trains the early iterations on shorter sequences, by one of DeepSpeed's "
                 "schedules. Validation always has the full length.");
  options.add(kShortest, flags.shortest, kSize,
              "The length from which fixed_linear and fixed_root start.");
  options.add(kLongest, flags.longest, kSize,
              "The final length of fixed_linear and fixed_root. Default: --seq-length.");
  options.add(kGrowthIterations, flags.iterations, kSize,
              "The iteration at which fixed_linear and fixed_root reach their final length.");
  options.add(kLengthStep, flags.multiple, kSize,
              "fixed_linear and fixed_root round each length down to a multiple of this.");
  options.add(kRootDegree, flags.root_degree, {.least = 0.1, .most = 100},
              "With fixed_root, the length grows with this root of the iteration.");
  options.add(kLengths, flags.lengths, "The lengths of fixed_discrete, as in 128,512,2048.");
  options.add(
      kLastIterations, flags.last_iterations,
      "With fixed_discrete, the last iteration of each length but the final one, as in 1000,5000.");
  options.choice(
      kMethod, flags.method,
      {{"truncate", Curriculum::Method::kTruncate}, {"reshape", Curriculum::Method::kReshape}},
      "truncate drops the end of each sample. reshape cuts it into several sequences, and so "
      "keeps all its tokens.");
}

std::optional<Curriculum> to_curriculum(const CurriculumFlags& flags, int64_t seq_length) {
  using enum CurriculumFlags::Schedule;
  if (flags.schedule == kNone) return std::nullopt;
  Curriculum curriculum{.method = flags.method, .seq_length = seq_length};
  (flags.schedule == kDiscrete ? set_discrete_schedule : set_root_schedule)(flags, curriculum);
  return curriculum;
}

void check_curriculum(const Options& options, const CurriculumFlags& flags, Objective objective) {
  using enum CurriculumFlags::Schedule;
  const auto only_with = [&](bool is_read, const std::vector<std::string_view>& names) {
    if (is_read) return;
    options.report_ignored(
        names,
        fmt::format("{} {}", flags.schedule == kNone ? "without" : "with this", kCurriculum));
  };
  only_with(flags.schedule != kNone, {kMethod});
  only_with(flags.schedule == kLinear || flags.schedule == kRoot,
            {kShortest, kLongest, kGrowthIterations, kLengthStep});
  only_with(flags.schedule == kRoot, {kRootDegree});
  only_with(flags.schedule == kDiscrete, {kLengths, kLastIterations});
  if (flags.schedule == kNone) return;
  if (has_source(objective)) {
    refuse(
        "{} does not work with --model t5 or bart, whose decoder's targets depend on the whole "
        "sample; leave it out",
        kCurriculum);
  }
  if (flags.method == Curriculum::Method::kReshape && !packs_documents(objective))
    refuse("{} reshape needs --model gpt; use truncate", kMethod);
}

}  // namespace megalith
