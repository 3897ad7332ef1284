#include "optim/optimizer_settings.h"

namespace megalith {

std::vector<std::string_view> state_names(OptimizerKind kind) {
  using enum OptimizerKind;
  if (kind == kSgd) return {".velocity"};
  if (kind == kLion || kind == kMuon) return {".first_moment"};
  if (kind == kAdagrad) return {".second_moment"};
  return {".first_moment", ".second_moment"};
}

}  // namespace megalith
