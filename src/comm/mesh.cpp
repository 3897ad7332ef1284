#include "comm/mesh.h"

#include <numeric>
#include <utility>

#include "base/error.h"

namespace megalith {
namespace {

using enum GroupUse;

/// Gives all-gathers a link of their own, since a link may run its messages strictly in order.
class SeparateGathers final : public Link {
 public:
  SeparateGathers(std::unique_ptr<Link> gathers, std::unique_ptr<Link> reductions)
      : gathers_(std::move(gathers)), reductions_(std::move(reductions)) {}

  std::unique_ptr<Transfer> start(const Message& message) override {
    return (message.kind == Collective::kAllGather ? gathers_ : reductions_)->start(message);
  }

 private:
  std::unique_ptr<Link> gathers_;
  std::unique_ptr<Link> reductions_;
};

/// Splits the ranks into groups of `size`, whose members lie `stride` apart.
struct MeshAxis {
  std::string_view name;
  int64_t stride = 1;
  int64_t size = 1;
  GroupUse use = kOverlapped;
  bool separates_gathers = false;
};

/// The group that contains this rank.
Group group_along(World& world, Device& device, const MeshAxis& axis) {
  const auto size = static_cast<int>(axis.size);
  const auto stride = static_cast<int>(axis.stride);
  const int rank = world.rank() / stride % size;
  const GroupPlace place{size, rank, world.rank() - rank * stride, axis.use, stride, axis.name};
  const auto connect = [&] { return size > 1 ? world.connect(device, place) : nullptr; };
  std::unique_ptr<Link> link = connect();
  if (std::unique_ptr<Link> second = axis.separates_gathers ? connect() : nullptr)
    link = std::make_unique<SeparateGathers>(std::move(link), std::move(second));
  if (link && axis.use == kPipeline) link->open_routes();
  return {device, size, rank, std::move(link)};
}

/// Splits the replicas that lie `apart`: 1 for dense weights, or the expert-parallel size. Experts
/// are sharded within the fewest neighbours that form whole shard and expert-parallel groups.
HybridGroups hybrid_groups(World& world, Device& device, const MeshShape& shape, int64_t apart,
                           bool separates_gathers) {
  const bool is_hybrid = shape.shards > 0;
  const int64_t neighbours = is_hybrid ? std::lcm(shape.shards, apart) : apart;
  const MeshAxis shards{.name = apart > 1 ? "expert_shards" : "shards",
                        .stride = shape.tensor * apart,
                        .size = neighbours / apart,
                        .separates_gathers = separates_gathers};
  const MeshAxis copies{.name = apart > 1 ? "expert_copies" : "shard_copies",
                        .stride = shape.tensor * neighbours,
                        .size = is_hybrid ? shape.replicas() / neighbours : 1};
  return {group_along(world, device, shards), group_along(world, device, copies)};
}

MeshAxis replica_axis(const MeshShape& shape, bool separates_gathers) {
  // With hybrid sharding, the weights and gradients go through the hybrid groups instead.
  if (shape.shards > 0) return {"replicas", shape.tensor, shape.replicas(), kScalars};
  return {"replicas", shape.tensor, shape.replicas(), kOverlapped, separates_gathers};
}

MeshAxis expert_replica_axis(const MeshShape& shape, bool separates_gathers) {
  const bool is_used = shape.experts > 1 && shape.shards == 0;
  return {.name = "expert_replicas",
          .stride = shape.tensor * shape.experts,
          .size = is_used ? shape.replicas() / shape.experts : 1,
          .separates_gathers = separates_gathers};
}

}  // namespace

Mesh::Mesh(World& of, Device& device, const MeshShape& shape, bool gathers_while_reducing)
    : world(of),
      is_hybrid(shape.shards > 0),
      tensor(group_along(of, device, {"tensor", 1, shape.tensor, kExposed})),
      sequence(group_along(of, device, {"sequence", shape.tensor, shape.sequence, kAllToAll})),
      context(group_along(of, device,
                          {"context", shape.tensor * shape.sequence, shape.context, kAllToAll})),
      replicas(group_along(of, device, replica_axis(shape, gathers_while_reducing))),
      pipeline(group_along(
          of, device, {"pipeline", shape.tensor * shape.replicas(), shape.pipeline, kPipeline})),
      experts(group_along(of, device, {"experts", shape.tensor, shape.experts, kAllToAll})),
      expert_replicas(group_along(of, device, expert_replica_axis(shape, gathers_while_reducing))),
      hybrid(hybrid_groups(of, device, shape, 1, gathers_while_reducing)),
      expert_hybrid(hybrid_groups(of, device, shape.experts > 1 ? shape : MeshShape(),
                                  shape.experts, gathers_while_reducing)),
      all(group_along(of, device, {"all", 1, shape.ranks(), kScalars})) {
  expect(shape.ranks() == of.size(), "a mesh covers its world");
  expect(replicas.size() % shape.experts == 0, "the expert axis divides the replicas");
  expect(!is_hybrid || replicas.size() % shape.shards == 0, "the shard size divides the replicas");
}

}  // namespace megalith
