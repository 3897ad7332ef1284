// Declares the parts of a layer in a unit, under a common prefix. Matrices decay; vectors do not.
#pragma once

#include <string>
#include <string_view>

#include "ops/dropout.h"
#include "ops/linear.h"
#include "ops/norm.h"
#include "params/unit.h"

namespace megalith {

class Builder {
 public:
  Builder(Unit& unit, std::string prefix, uint64_t seed);

  Parameter* matrix(std::string_view name, Shape shape, double deviation,
                    int64_t row_multiple = 1) const;
  Linear linear(std::string_view name, Shape shape, double deviation, bool has_bias) const;
  Normalization norm(std::string_view name, int64_t size, NormKind kind, double epsilon) const;
  DropoutSite dropout(std::string_view name, double probability) const;

 private:
  Parameter* vector(std::string_view name, int64_t size, float value) const;

  Unit& unit_;
  std::string prefix_;
  uint64_t seed_;
};

}  // namespace megalith
