#include "params/unit.h"

#include <gtest/gtest.h>

#include "base/error.h"
#include "device/cpu/cpu_device.h"
#include "kernels/copy.h"
#include "params/parameter_stack.h"
#include "params/shard.h"
#include "support/host_values.h"

namespace megalith {
namespace {

std::vector<float> initial_values(const std::string& name, const Placement& placement,
                                  uint64_t seed) {
  CpuDevice device(1);
  Unit unit;
  const Parameter* parameter = unit.add({name, placement, {.stddev = 1}});
  const Shard shard{.unit = &unit,
                    .held = {0, unit.size()},
                    .master = flat_zeros(device, DType::kF32, unit.size())};
  shard.initialise(device, seed);
  return values_of(device, parameter->within(shard.master));
}

TEST(Unit, InitialValuesDependOnlyOnSeedNameAndGlobalPosition) {
  const Placement whole = Placement::whole({3, 5});
  const std::vector<float> all = initial_values("a", whole, 1);
  EXPECT_NE(initial_values("b", whole, 1), all);
  EXPECT_NE(initial_values("a", whole, 2), all);

  const Placement corner{{3, 5}, {3, 2}, {{{1, 3, {2, 2}}, {0, 0, {2, 2}}}}};
  EXPECT_EQ(initial_values("a", corner, 1),
            (std::vector<float>{all[8], all[9], all[13], all[14], 0, 0}));
}

TEST(Unit, AParameterWithoutAGradientGetsZerosNotTheLastStep) {
  CpuDevice device(1);
  Unit unit;
  Parameter* parameter = unit.add({"a", Placement::whole({1, 2})});
  unit.accept_gradients(device, unit.size());
  const Destination first = parameter->gradient();
  EXPECT_FALSE(first.adds());
  EXPECT_TRUE(parameter->gradient().adds());
  launch(device, Fill{first.tensor, 7});
  unit.finish_gradient(/*keep=*/true);
  EXPECT_EQ(values_of(device, first.tensor), (std::vector<float>{7, 7}));
  unit.finish_gradient(/*keep=*/true);
  EXPECT_EQ(values_of(device, first.tensor), (std::vector<float>{0, 0}));
}

TEST(ParameterStack, SeesEachExpertsParameterWhereItLies) {
  CpuDevice device(1);
  Unit unit;
  std::vector<Parameter*> weights;
  std::vector<Parameter*> biases;
  for (const char* expert : {"0", "1", "2"}) {
    weights.push_back(
        unit.add({.name = expert, .placement = Placement::whole({3, 50}), .decays = true}));
    biases.push_back(unit.add({expert, Placement::whole({1, 3})}));
    unit.add({.name = expert, .placement = Placement::whole({5, 3}), .decays = true});
  }
  unit.weights = flat_zeros(device, DType::kBF16, unit.size());
  unit.accept_gradients(device, unit.size());
  for (const std::vector<Parameter*>& members : {weights, biases}) {
    const ParameterStack stack(members);
    EXPECT_FALSE(stack.gradient().adds());
    EXPECT_TRUE(stack.gradient().adds());
    stack.mark_used(1);
    for (int64_t i = 0; i < 3; ++i) {
      EXPECT_EQ(members[i]->was_used(), i == 1);
      EXPECT_EQ(stack.value()[i].data(), members[i]->value().data());
      EXPECT_EQ(stack.gradient()[i].tensor.data(), members[i]->gradient().tensor.data());
    }
  }
  EXPECT_FALSE(ParameterStack({nullptr, nullptr}).value());
  EXPECT_THROW(ParameterStack({weights[0], weights[1], biases[2]}).value(), Error);
}

}  // namespace
}  // namespace megalith
