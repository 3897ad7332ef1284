#include "train/layer_fault.h"

#include <gtest/gtest.h>

#include <cmath>
#include <vector>

namespace megalith {
namespace {

/// An embedding, three blocks and a head, which has no output.
std::vector<LayerNorms> five_layers(const std::vector<double>& outputs,
                                    const std::vector<double>& gradients) {
  std::vector<LayerNorms> layers;
  for (const char* name : {"embedding", "layers.0", "layers.1", "layers.2", "head"}) {
    LayerNorms layer{name};
    if (layers.size() < outputs.size())
      layer.values[LayerNorms::kActivation] = outputs[layers.size()];
    layer.values[LayerNorms::kGradient] = gradients.at(layers.size());
    layers.push_back(layer);
  }
  return layers;
}

LayerFault fault_in(const std::vector<double>& outputs, const std::vector<double>& gradients,
                    double loss = 3, bool is_loss_spike = false) {
  const LayerNormsRecord usual{9, five_layers({0.02, 1, 2, 3}, {5, 1, 1, 1, 2})};
  return find_layer_fault(five_layers(outputs, gradients), usual, loss, is_loss_spike);
}

TEST(LayerFaultTest, WhatIsNotFiniteIsFoundInTheOrderOfThePasses) {
  const std::vector<double> all(5, NAN);
  EXPECT_EQ(fault_in({0.02, 1, NAN, NAN}, all, NAN).layer, "layers.1");
  EXPECT_EQ(fault_in({0.02, 1, 2, 3}, all, NAN).finding, "its loss is not finite");
  EXPECT_EQ(fault_in({0.02, 1, 2, 3}, {NAN, NAN, NAN, 1, 2}).layer, "layers.1");
}

TEST(LayerFaultTest, GrowthIsBlamedOnTheLayerThatAddsIt) {
  const LayerFault forward = fault_in({0.02, 2, 80, 150}, {50, 10, 10, 1, 2});
  EXPECT_EQ(forward.layer, "layers.1");
  EXPECT_EQ(forward.finding, "its output is 40 times that of iteration 9");
  const LayerFault backward = fault_in({0.02, 1, 2, 3}, {200, 30, 20, 1, 2});
  EXPECT_EQ(backward.layer, "layers.1");
  EXPECT_EQ(backward.finding, "its gradient is 20 times that of iteration 9");
}

TEST(LayerFaultTest, AHighLossWithUsualOutputsIsTheHeads) {
  EXPECT_EQ(fault_in({0.02, 1, 2, 3}, {200, 30, 20, 1, 2}, 9, true).layer, "head");
}

}  // namespace
}  // namespace megalith
