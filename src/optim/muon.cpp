#include "optim/muon.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "kernels/copy.h"
#include "kernels/gemm.h"
#include "kernels/muon.h"
#include "kernels/sum.h"

namespace megalith {
namespace {

// Each singular value s becomes s (a + b s^2 + c s^4). These are the coefficients of
// torch.optim.Muon: steep at 0, at the price of leaving values between 0.7 and 1.2.
constexpr double kConstant = 3.4445;
constexpr double kLinear = -4.7750;
constexpr double kQuadratic = 2.0315;

/// Newton-Schulz iteration: brings the singular values of `x` close to 1 and keeps its singular
/// vectors. Overwrites `x`, and returns `scale` times the result. The Gram matrix is that of the
/// shorter side.
Tensor orthogonalise(Device& device, Tensor x, int64_t steps, double scale) {
  const Tensor squared_norm = zero_totals(device, {1, 1});
  launch(device, SumAll{.x = x, .squares = true, .total = squared_norm});
  launch(device, DivideByNorm{x, squared_norm});

  const bool is_tall = x.rows() > x.columns();
  const int64_t side = std::min(x.rows(), x.columns());
  const Tensor gram = device.empty(x.type(), {side, side});
  const Tensor square = device.empty(DType::kF32, gram.shape());
  Tensor next = device.empty_like(x);
  for (int64_t step = 1; step <= steps; ++step) {
    const auto scaled = [&](double term) {
      return static_cast<float>(step == steps ? scale * term : term);
    };
    launch(device,
           Gemm{.a = x, .transpose_a = is_tall, .b = x, .transpose_b = !is_tall, .c = {gram}});
    launch(device, Gemm{.a = gram, .b = gram, .c = {square}});
    launch(device,
           MatrixPolynomial{gram, square, scaled(kConstant), scaled(kLinear), scaled(kQuadratic)});
    launch(device, Gemm{.a = is_tall ? x : gram, .b = is_tall ? gram : x, .c = {next}});
    std::swap(x, next);
  }
  return x;
}

/// The multiplications in one iteration.
double newton_schulz_cost(Shape shape) {
  const auto side = static_cast<double>(std::min(shape.rows, shape.columns));
  return side * (2 * static_cast<double>(shape.size()) + side * side);
}

/// One matrix's update.
struct Direction {
  const Shard* shard;
  const Parameter* parameter;
  Tensor local;  ///< This rank's tensor-parallel part, once it has been gathered.

  const Placement& placement() const { return parameter->spec().placement; }
  double cost() const { return newton_schulz_cost(placement().global); }
};

/// Units of one data-parallel group, and their matrices.
struct Round {
  std::vector<const Shard*> shards;
  std::vector<Direction> directions;

  void add(const Shard& shard) {
    const size_t before = directions.size();
    for (const Parameter& parameter : shard.unit->parameters()) {
      if (is_muon_matrix(parameter)) directions.push_back({&shard, &parameter});
    }
    if (directions.size() > before) shards.push_back(&shard);
  }
};

/// Assigns the matrices, costliest first, to the rank with the least work. Returns this rank's.
std::vector<Direction> assign_to_ranks(std::vector<Direction> directions, const Group& replicas) {
  std::ranges::sort(directions, std::greater(), &Direction::cost);
  std::vector<double> work(std::min<size_t>(replicas.size(), directions.size()));
  std::vector<Direction> own;
  for (const Direction& direction : directions) {
    const auto least = std::ranges::min_element(work);
    *least += direction.cost();
    if (least - work.begin() == replicas.rank()) own.push_back(direction);
  }
  return own;
}

/// Scales the update to Adam's typical RMS, so that both can use the same learning rate.
double adam_rms_scale(Shape shape) {
  return 0.2 * std::sqrt(static_cast<double>(std::max(shape.rows, shape.columns)));
}

/// fp16 lacks the range for a direction.
DType direction_type(const Shard& shard) { return shard.rounded ? DType::kBF16 : DType::kF32; }

class Muon {
 public:
  Muon(Device& device, Mesh& mesh, const OptimizerSettings& settings, const StepScalars& step,
       const ParamGroups& groups)
      : device_(device), mesh_(mesh), settings_(settings), step_(step), groups_(groups) {}

  bool is_full(const Round& round) const {
    if (round.shards.empty()) return false;
    const int replicas = shard_group_of(*round.shards.front()).size();
    return std::ssize(round.shards) >= replicas &&
           std::ssize(round.directions) >= int64_t{replicas} * mesh_.tensor.size();
  }

  void run(const Round& round) const {
    if (round.shards.empty()) return;
    std::vector<Direction> own =
        assign_to_ranks(round.directions, shard_group_of(*round.shards.front()));
    for (const Shard* shard : round.shards) gather(*shard, own);
    const auto ranks = static_cast<size_t>(mesh_.tensor.size());
    for (size_t first = 0; first < own.size(); first += ranks) {
      orthogonalise_one_each(std::span(own).subspan(first, std::min(ranks, own.size() - first)));
    }
    for (const Shard* shard : round.shards) apply(*shard, scatter(*shard, own));
  }

 private:
  Group& shard_group_of(const Shard& shard) const {
    return megalith::shard_group_of(mesh_, *shard.unit);
  }

  int64_t whole_size(const Shard& shard) const {
    return shard.held.count * (shard.is_whole ? 1 : shard_group_of(shard).size());
  }

  template <class Visit>
  void for_groups(const Shard& shard, const Visit& visit) const {
    for (const ParamGroup& group : groups_.all()) {
      if (group.shard.unit == shard.unit && group.kind == OptimizerKind::kMuon) visit(group);
    }
  }

  /// Updates a shard's momentum, and fills in those directions of `own` that belong to its unit.
  void gather(const Shard& shard, std::span<Direction> own) const {
    // A skipped update writes no direction, and the GEMMs should not run on stale memory.
    const Tensor whole = flat_zeros(device_, direction_type(shard), whole_size(shard));
    for_groups(shard, [&](const ParamGroup& group) {
      const Extent& held = group.shard.held;
      launch(device_, MuonMomentum{.operands = group.operands(step_),
                                   .first_moment = group.state[0],
                                   .direction = whole.view({1, held.count}, held.first),
                                   .momentum = settings_.momentum,
                                   .is_nesterov = settings_.is_nesterov});
    });
    if (!shard.is_whole) {
      const Tensor part = whole.view({1, shard.held.count}, shard.held.first);
      shard_group_of(shard).all_gather(part, whole).wait();
    }
    for (Direction& direction : own) {
      if (direction.shard != &shard) continue;
      direction.local = device_.empty(whole.type(), direction.placement().local);
      launch(device_, Copy{.from = direction.parameter->within(whole), .to = {direction.local}});
    }
  }

  /// Tensor-parallel rank i orthogonalises direction i.
  void orthogonalise_one_each(std::span<const Direction> directions) const {
    const auto rank = static_cast<size_t>(mesh_.tensor.rank());
    Tensor own;
    for (size_t i = 0; i < directions.size(); ++i) {
      const Tensor global = join(directions[i]);
      if (i == rank) own = global;
    }
    if (own) {
      const double scale = adam_rms_scale(own.shape());
      own = orthogonalise(device_, std::move(own), settings_.newton_schulz_steps, scale);
    }
    for (size_t i = 0; i < directions.size(); ++i) {
      split(i == rank ? own : zero_global(directions[i]), directions[i]);
    }
  }

  Tensor zero_global(const Direction& direction) const {
    const Shape shape = direction.placement().global;
    return flat_zeros(device_, direction.local.type(), shape.size()).view(shape);
  }

  Tensor join(const Direction& direction) const {
    const Tensor global = zero_global(direction);
    for (const Piece& piece : direction.placement().pieces) {
      if (piece.is_copy) continue;
      launch(device_,
             Copy{.from = direction.local.slice(piece.local), .to = {global.slice(piece.global)}});
    }
    return mesh_.tensor.all_reduce(global).wait();
  }

  /// `global` is zero on all ranks but one.
  void split(const Tensor& global, const Direction& direction) const {
    mesh_.tensor.all_reduce(global).wait();
    for (const Piece& piece : direction.placement().pieces) {
      launch(device_,
             Copy{.from = global.slice(piece.global), .to = {direction.local.slice(piece.local)}});
    }
  }

  /// Returns the directions for the elements that the shard holds.
  Tensor scatter(const Shard& shard, std::span<Direction> own) const {
    const Tensor whole = flat_zeros(device_, direction_type(shard), whole_size(shard));
    for (Direction& direction : own) {
      if (direction.shard != &shard) continue;
      launch(device_, Copy{.from = direction.local, .to = {direction.parameter->within(whole)}});
      direction.local = {};
    }
    Group& replicas = shard_group_of(shard);
    if (shard.is_whole) return replicas.all_reduce(whole).wait();
    return replicas.reduce_scatter(whole, device_.empty(whole.type(), shard.master.shape())).wait();
  }

  void apply(const Shard& shard, const Tensor& directions) const {
    for_groups(shard, [&](const ParamGroup& group) {
      groups_.update(group, [&](const ParamGroup& part) {
        launch(device_,
               MuonUpdate{part.operands(step_), shard.within(directions, part.shard.held)});
      });
    });
  }

  Device& device_;
  Mesh& mesh_;
  const OptimizerSettings& settings_;
  const StepScalars& step_;
  const ParamGroups& groups_;
};

}  // namespace

void muon_step(Device& device, Mesh& mesh, const OptimizerSettings& settings,
               const StepScalars& step, std::span<const Shard> shards, const ParamGroups& groups) {
  const Muon muon(device, mesh, settings, step, groups);
  for (const bool of_experts : {false, true}) {
    Round round;
    for (const Shard& shard : shards) {
      if (shard.unit->holds_experts == of_experts) round.add(shard);
      if (muon.is_full(round)) muon.run(std::exchange(round, {}));
    }
    muon.run(round);
  }
}

}  // namespace megalith
