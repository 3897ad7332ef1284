#include "nn/model.h"

#include "nn/lora.h"

namespace megalith {

int64_t Model::parameter_count() const {
  int64_t count = parameters_elsewhere;
  for (const Unit& unit : units) {
    if (unit.role == ParameterRole::kState) continue;
    for (const Parameter& parameter : unit.parameters())
      count += parameter.spec().placement.global.size();
  }
  return count - mtp_parameters;
}

int64_t Model::lora_parameter_count() const {
  int64_t count = 0;
  for (const Unit& unit : units) {
    for (const Parameter& parameter : unit.parameters()) {
      const ParameterSpec& spec = parameter.spec();
      if (nn::is_lora_parameter(spec.name)) count += spec.placement.global.size();
    }
  }
  return count;
}

}  // namespace megalith
