#include "harness.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "base/hash.h"
#include "device/cpu/cpu_device.h"
#include "kernels/copy.h"
#include "ops/core/dropout.h"
#include "ops/moe/router.h"
#include "support/dice.h"
#include "support/host_values.h"
#include "support/thread_world.h"

namespace megalith {
namespace {

constexpr int64_t kUnitCapacity = 1 << 14;
constexpr int64_t kMaxExperts = 8;

// In fp32, rounding and curvature each leave central differences an error of about 1e-4.
constexpr float kDifferenceStep = 0x1p-8;
constexpr double kDifferenceTolerance = 1e-3;

HostMatrix output_gradient(size_t index, Shape shape) {
  return random_matrix("gradient " + std::to_string(index), shape);
}

/// Calls `visit(index in the global tensor, index in the local one)`.
void for_each_held(const Placement& placement, const std::function<void(int64_t, int64_t)>& visit) {
  for (const auto& [global, local, is_copy] : placement.pieces) {
    for (int64_t i = 0; i < global.shape.rows; ++i) {
      for (int64_t j = 0; j < global.shape.columns; ++j) {
        visit((global.row + i) * placement.global.columns + global.column + j,
              (local.row + i) * placement.local.columns + local.column + j);
      }
    }
  }
}

void add_rank(OpResult& sum, const OpResult& rank) {
  sum.operands.insert(rank.operands.begin(), rank.operands.end());
  for (const auto& [name, gradient] : rank.gradients) {
    const auto [place, is_new] = sum.gradients.emplace(name, gradient);
    if (!is_new) place->second = place->second + gradient;
  }
  for (size_t i = 0; i < sum.outputs.size(); ++i) sum.outputs[i] = sum.outputs[i] + rank.outputs[i];
  sum.loss += rank.loss;
}

HostMatrix finite_differences(const Op& op, const std::string& name, const HostMatrix& at) {
  CpuDevice device(1);
  World alone;
  return tabulate(at.shape, [&](int64_t i, int64_t j) {
    const auto objective = [&](float step) {
      OpOptions options{.runs_backward = false, .replaced = {{name, at}}};
      options.replaced[name].values[i * at.shape.columns + j] += step;
      return OpRun(device, alone, options).execute(op).objective();
    };
    return (objective(kDifferenceStep) - objective(-kDifferenceStep)) / (2 * kDifferenceStep);
  });
}

}  // namespace

HostBatch test_batch() {
  HostBatch batch;
  batch.add_segment(std::vector<int64_t>{3, 10, 0, 3, 7}, 0);
  batch.add_segment(std::vector<int64_t>{5, 1, 6}, 1);
  batch.source.add_segment(std::vector<int64_t>(2), 0);
  batch.source.add_segment(std::vector<int64_t>(4), 1);
  batch.labels = {10, 0, kNoLabel, 7, kNoLabel, 1, kNoLabel, kNoLabel};
  batch.token_types = {0, 0, 1, 1, 1, 0, 1, 1};
  batch.sentence_labels = {1, 0};
  batch.samples = 2;
  batch.targets = 4;
  return batch;
}

HostMatrix random_matrix(const std::string& name, Shape shape) {
  Dice dice(hash_bytes(name));
  return tabulate(shape, [&](int64_t /*row*/, int64_t /*column*/) {
    const double size = static_cast<double>(dice.between(50, 1000)) / 1000;
    return dice.between(0, 1) == 0 ? size : -size;
  });
}

double OpResult::objective() const {
  double sum = kLossWeight * loss;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const HostMatrix gradient = output_gradient(i, outputs[i].shape);
    for (size_t j = 0; j < gradient.values.size(); ++j)
      sum += static_cast<double>(gradient.values[j]) * outputs[i].values[j];
  }
  return sum;
}

HostMatrix OpResult::linear(const std::string& name, const HostMatrix& x) const {
  return plain_linear(x, (*this)[name + ".weight"], (*this)[name + ".bias"]);
}

HostMatrix OpResult::swiglu_mlp(const std::string& name, const HostMatrix& x) const {
  return linear(name + ".down", plain_swiglu(linear(name + ".up", x)));
}

OpRun::OpRun(Device& device, World& world, const OpOptions& options)
    : device_(device),
      options_(options),
      mesh_(world, device, options.mesh),
      batch(upload(device, mesh_, options.sequence_parallel, host)),
      context(device, mesh_,
              {.purpose = Purpose::kTraining,
               .sequence_parallel = options.sequence_parallel,
               .losses = &losses_,
               .overlap_chunks = options.overlap_chunks}) {
  const Tensor sums = device.empty(DType::kF64, {1, 1 + kMaxExperts});
  device.upload(std::vector<double>(sums.size()).data(), sums);
  losses_.terms[kBalanceLoss] = {sums.column_range(0, 1), tensor_of(device, {kLossWeight}, {1, 1})};
  losses_.expert_loads = sums.column_range(1, kMaxExperts);
  frozen_.role = ParameterRole::kFrozen;
  for (Unit* unit : {&trained_, &frozen_}) {
    unit->weights = flat_zeros(device, DType::kF32, kUnitCapacity);
    unit->accept_gradients(device, kUnitCapacity);
  }
  // The first term of a gradient must overwrite whatever the last step left.
  launch(device,
         Fill{.out = trained_.gradient(), .value = std::numeric_limits<float>::quiet_NaN()});
}

Tensor OpRun::local_part(const HostMatrix& global, const Placement& placement) {
  std::vector<float> values(placement.local.size());
  for_each_held(placement, [&](int64_t from, int64_t to) { values[to] = global.values[from]; });
  return tensor_of(device_, values, placement.local);
}

HostMatrix OpRun::global_part(const Tensor& local, const Placement& placement, int copies) {
  expect(local.shape() == placement.local, "a gradient or an output has its value's shape");
  const std::vector<float> values = values_of(device_, local);
  HostMatrix global{placement.global, std::vector<float>(placement.global.size())};
  for_each_held(placement, [&](int64_t to, int64_t from) {
    global.values[to] = values[from] / static_cast<float>(copies);
  });
  return global;
}

Tensor OpRun::watch(const std::string& what, const Tensor& tensor) {
  watched_.emplace_back(what, tensor, values_of(device_, tensor));
  return tensor;
}

OpRun::Operand& OpRun::add_operand(const std::string& name, const Placement& placement,
                                   int copies) {
  const HostMatrix global = options_.replaced.contains(name)
                                ? options_.replaced.at(name)
                                : random_matrix(name, placement.global);
  return operands_[name] = {placement, copies, global, local_part(global, placement)};
}

Value OpRun::add_input(const std::string& name, const Placement& placement, int copies) {
  if (!operands_.contains(name)) {
    Operand& operand = add_operand(name, placement, copies);
    watch(name, operand.tensor);
    operand.slot = std::make_shared<GradientSlot>();
    if (options_.has_earlier_gradients) {
      const Tensor ones = local_part(filled(placement.global, 1), placement);
      operand.slot->give(device_, watch("the earlier gradient of " + name, ones));
    }
  }
  return {operands_[name].tensor, operands_[name].slot};
}

Parameter* OpRun::add_parameter(const std::string& name, const Placement& placement, int copies) {
  if (!operands_.contains(name)) {
    Operand& operand = add_operand(name, placement, copies);
    Unit& unit = std::ranges::count(options_.frozen, name) > 0 ? frozen_ : trained_;
    operand.parameter = unit.add({name, placement});
    launch(device_, Copy{.from = operand.tensor, .to = {operand.parameter->value()}});
    watch(name, operand.parameter->value());
    if (options_.has_earlier_gradients)
      launch(device_, Fill{.out = operand.parameter->gradient().tensor, .value = 1});
  }
  return operands_[name].parameter;
}

Placement OpRun::stream_placement(int64_t columns) const {
  return Placement::rows({kTokens, columns}, {{batch.stream}});
}

Value OpRun::input(const std::string& name, Shape shape) {
  return add_input(name, Placement::whole(shape), 1);
}

Value OpRun::stream(const std::string& name, int64_t columns) {
  return add_input(name, stream_placement(columns), stream_copies());
}

Parameter* OpRun::parameter(const std::string& name, const Placement& placement) {
  return add_parameter(name, placement, 1);
}

Parameter* OpRun::replicated(const std::string& name, Shape shape) {
  return add_parameter(name, Placement::whole(shape), mesh_.tensor.size());
}

LinearWeights OpRun::whole_linear(const std::string& name, Shape shape) {
  return {parameter(name + ".weight", Placement::whole(shape)),
          parameter(name + ".bias", Placement::whole({1, shape.rows}))};
}

LinearWeights OpRun::column_parallel(const std::string& name, Shape shape, int64_t branches) {
  const int64_t width = shape.rows / branches;
  const Extent own = mesh_.tensor.share().of(width);
  std::vector<Band> bands;
  for (int64_t first = 0; first < shape.rows; first += width)
    bands.push_back({{first + own.first, own.count}});
  return {parameter(name + ".weight", Placement::rows(shape, bands)),
          parameter(name + ".bias", Placement::rows({shape.rows, 1}, bands).transposed())};
}

LinearWeights OpRun::row_parallel(const std::string& name, Shape shape) {
  const auto [outputs, inputs] = shape;
  const Placement by_inputs =
      Placement::rows({inputs, outputs}, {{mesh_.tensor.share().of(inputs)}});
  return {parameter(name + ".weight", by_inputs.transposed()),
          replicated(name + ".bias", {1, outputs})};
}

LinearWeights OpRun::head(const std::string& name, Shape shape) {
  const auto padded = [&](int64_t columns) {
    return Placement::rows({shape.rows, columns}, {{mesh_.tensor.share().of(shape.rows)}}, 4);
  };
  return {parameter(name + ".weight", padded(shape.columns)),
          parameter(name + ".bias", padded(1).transposed())};
}

MlpWeights OpRun::swiglu_mlp(const std::string& name) {
  constexpr int64_t kWidth = 3;
  return {column_parallel(name + ".up", {2 * kWidth, kHidden}, 2), Activation::kSwiglu,
          row_parallel(name + ".down", {kHidden, kWidth})};
}

DropoutMask OpRun::dropout_mask() const {
  return DropoutSite{0.5, random_stream(1, "dropout")}.mask(context, batch);
}

Tensor OpRun::gradient_of_operand(const Operand& operand) {
  if (operand.parameter) return operand.parameter->within(operand.parameter->unit().gradient());
  const Tensor sum = operand.slot->take();
  return sum ? sum : local_part(filled(operand.global.shape, 0), operand.placement);
}

OpResult OpRun::execute(const Op& op) {
  const Tape::Region region = [&](const Values& /*none*/) { return op(*this); };
  Values outputs = options_.recomputes ? context.tape.recompute(device_, {}, region) : region({});
  device_.run_postponed();
  OpResult result;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& out = outputs[i].tensor;
    const Placement placement =
        mesh_.all.size() > 1 ? stream_placement(out.columns()) : Placement::whole(out.shape());
    result.outputs.push_back(global_part(out, placement, stream_copies()));
    const Tensor gradient = local_part(output_gradient(i, placement.global), placement);
    // An op may work in place on a gradient that it alone holds, so both cases are run.
    if (options_.has_earlier_gradients) watch("the output's gradient", gradient);
    outputs[i].slot->give(device_, gradient);
  }
  if (options_.runs_backward) {
    context.tape.backward(options_.defers);
    context.tape.run_deferred();
    trained_.finish_gradient(true);
  }
  for (const auto& [name, operand] : operands_) {
    result.operands[name] = operand.global;
    if (operand.parameter) result.parameters.push_back(name);
    if (!options_.runs_backward) continue;
    result.gradients[name] =
        global_part(gradient_of_operand(operand), operand.placement, operand.copies);
  }
  device_.download(loss().sum, &result.loss);
  for (const auto& [what, tensor, before] : watched_) {
    if (values_of(device_, tensor) != before) fail("the op modified {}", what);
  }
  return result;
}

OpResult run_op(const Op& op, const OpOptions& options) {
  std::vector<OpResult> results(options.mesh.ranks());
  const auto run_rank = [&](World& world) {
    CpuDevice device(1);
    results[world.rank()] = OpRun(device, world, options).execute(op);
  };
  for (const std::string& failure : run_ranks(std::ssize(results), run_rank)) {
    if (!failure.empty()) fail("{}", failure);
  }
  for (size_t rank = 1; rank < results.size(); ++rank) add_rank(results[0], results[rank]);
  return results[0];
}

testing::AssertionResult is_close(const OpResult& actual, const OpResult& expected,
                                  double tolerance) {
  if (!(std::abs(actual.loss - expected.loss) <= tolerance * std::abs(expected.loss)))
    return testing::AssertionFailure()
           << "the loss is " << actual.loss << ", not " << expected.loss;
  for (size_t i = 0; i < expected.outputs.size(); ++i) {
    if (auto close = is_close(actual.outputs.at(i), expected.outputs[i], tolerance); !close)
      return close << " in output " << i;
  }
  for (const auto& [name, gradient] : expected.gradients) {
    if (auto close = is_close(actual.gradients.at(name), gradient, tolerance); !close)
      return close << " in the gradient of " << name;
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult is_correct(const Op& op) try {
  const OpResult plain = run_op(op);
  OpResult expected = plain;
  for (auto& [name, gradient] : expected.gradients)
    gradient = finite_differences(op, name, plain[name]);
  if (auto close = is_close(plain, expected, kDifferenceTolerance); !close)
    return close << ", by finite differences";

  expected = plain;
  for (auto& [name, gradient] : expected.gradients) gradient = gradient + filled(gradient.shape, 1);
  if (auto close = is_close(run_op(op, {.has_earlier_gradients = true}), expected); !close)
    return close << ", when it adds to earlier gradients";

  if (auto close = is_close(run_op(op, {.defers = true}), plain); !close)
    return close << ", when the weights' gradients are deferred";

  std::vector<std::vector<std::string>> frozen_sets = {plain.parameters};
  for (const std::string& name : plain.parameters) frozen_sets.push_back({name});
  for (const std::vector<std::string>& frozen : frozen_sets) {
    expected = plain;
    for (const std::string& name : frozen) expected.gradients[name] = filled(plain[name].shape, 0);
    if (auto close = is_close(run_op(op, {.frozen = frozen}), expected); !close)
      return close << ", with frozen " << testing::PrintToString(frozen);
  }

  if (auto close = is_close(run_op(op, {.recomputes = true}), plain, 0); !close)
    return close << ", when it is recomputed";
  return testing::AssertionSuccess();
} catch (const Error& error) {
  return testing::AssertionFailure() << error.what();
}

testing::AssertionResult is_tensor_parallel(const Op& op) {
  for (const bool sequence_parallel : {false, true}) {
    const char* form = sequence_parallel ? ", with sequence parallelism" : "";
    OpOptions options{.mesh = {.tensor = 2}, .sequence_parallel = sequence_parallel};
    const OpResult split = run_op(op, options);
    if (auto close = is_close(split, run_op(op)); !close) return close << form;
    options.overlap_chunks = 3;
    if (auto close = is_close(run_op(op, options), split, 0); !close)
      return close << form << ", in chunks";
  }
  return testing::AssertionSuccess();
}

OpResult check_op(const Op& op) {
  EXPECT_TRUE(is_correct(op));
  return run_op(op);
}

}  // namespace megalith
