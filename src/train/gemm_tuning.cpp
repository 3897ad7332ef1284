#include "train/gemm_tuning.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "device/open.h"

namespace megalith {

GemmTuning::GemmTuning(World& world, Device& device, bool is_wanted)
    : world_(world), tuner_(device.gemm_tuner()), is_wanted_(is_wanted) {
  if (is_wanted && tuner_ == nullptr) note("no effect {}: --tune-gemms", on_device(device.kind()));
}

void GemmTuning::resume(const TunedGemms& record) {
  if (tuner_ == nullptr) return;
  const bool fits = record.library == tuner_->library();
  tuner_->set_choices(fits ? record.choices : GemmChoices());
  if (!fits && !record.library.empty())
    note("the run's GEMMs were tuned for {}, not {}", record.library, tuner_->library());
  is_due_ = is_wanted_ && world_.sum(fits ? 1 : 0) == 0;
}

void GemmTuning::run(const std::function<void()>& update, TunedGemms& record) {
  if (!is_due_) return update();
  tuner_->start_trials();
  update();
  record = agree_on(tuner_->finish_trials());
  resume(record);
  note("--tune-gemms: {} GEMM shapes have a faster algorithm", record.choices.size());
}

/// Uses the ranks with the same GPU and library as rank 0. Where they disagree, the lowest rank
/// wins.
TunedGemms GemmTuning::agree_on(const GemmChoices& own) {
  const std::string library = world_.broadcast(tuner_->library(), 0);
  const auto merge = [](const std::string& lower, const std::string& higher) {
    auto choices = Json::parse(lower).get<GemmChoices>();
    choices.merge(Json::parse(higher).get<GemmChoices>());
    return Json(choices).dump();
  };
  const Json offered = library == tuner_->library() ? own : GemmChoices();
  return {.library = library,
          .choices = Json::parse(world_.all_reduce(offered.dump(), merge)).get<GemmChoices>()};
}

}  // namespace megalith
