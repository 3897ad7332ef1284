#include "comm/mesh.h"

#include <numeric>
#include <utility>

#include "base/error.h"

namespace megalith {
namespace {

using enum GroupUse;

/// A link may run its messages one after another, as NCCL does, so this has two.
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

/// The group of `size` ranks with stride `step` that contains this rank.
Group group_along(World& world, Device& device, int64_t step, int64_t size, GroupUse use,
                  bool separates_gathers = false) {
  const auto place = static_cast<int>(world.rank() / step % size);
  const auto first = static_cast<int>(world.rank() - place * step);
  const GroupPlace group{static_cast<int>(size), place, first, use, static_cast<int>(step)};
  const auto connect = [&] { return size > 1 ? world.connect(device, group) : nullptr; };
  std::unique_ptr<Link> link = connect();
  if (std::unique_ptr<Link> second = separates_gathers ? connect() : nullptr)
    link = std::make_unique<SeparateGathers>(std::move(link), std::move(second));
  if (link && use == kPipeline) link->open_routes();
  return {device, static_cast<int>(size), place, std::move(link)};
}

/// Splits the replicas that lie `apart`: 1 for dense weights, or the expert-parallel size. Experts
/// are sharded within the fewest neighbours that form whole shard and expert-parallel groups.
HybridGroups hybrid_groups(World& world, Device& device, const MeshShape& shape, int64_t apart,
                           bool separates_gathers) {
  const bool is_hybrid = shape.shards > 0;
  const int64_t neighbours = is_hybrid ? std::lcm(shape.shards, apart) : apart;
  return {group_along(world, device, shape.tensor * apart, neighbours / apart, kOverlapped,
                      separates_gathers),
          group_along(world, device, shape.tensor * neighbours,
                      is_hybrid ? shape.replicas() / neighbours : 1, kOverlapped)};
}

}  // namespace

Mesh::Mesh(World& of, Device& device, const MeshShape& shape, bool gathers_while_reducing)
    : world(of),
      is_hybrid(shape.shards > 0),
      tensor(group_along(of, device, 1, shape.tensor, kExposed)),
      sequence(group_along(of, device, shape.tensor, shape.sequence, kAllToAll)),
      context(group_along(of, device, shape.tensor * shape.sequence, shape.context, kAllToAll)),
      replicas(group_along(of, device, shape.tensor, shape.replicas(),
                           is_hybrid ? kScalars : kOverlapped,
                           gathers_while_reducing && !is_hybrid)),
      pipeline(group_along(of, device, shape.ranks() / shape.pipeline, shape.pipeline, kPipeline)),
      all(group_along(of, device, 1, shape.ranks(), kScalars)),
      experts(group_along(of, device, shape.tensor, shape.experts, kAllToAll)),
      expert_replicas(
          group_along(of, device, shape.tensor * shape.experts,
                      shape.experts > 1 && !is_hybrid ? replicas.size() / shape.experts : 1,
                      kOverlapped, gathers_while_reducing)),
      hybrid(hybrid_groups(of, device, shape, 1, gathers_while_reducing)),
      expert_hybrid(hybrid_groups(of, device, shape.experts > 1 ? shape : MeshShape(),
                                  shape.experts, gathers_while_reducing)) {
  expect(shape.ranks() == of.size(), "a mesh covers its world");
  expect(replicas.size() % shape.experts == 0, "the expert axis divides the replicas");
  expect(!is_hybrid || replicas.size() % shape.shards == 0, "the shard size divides the replicas");
}

}  // namespace megalith
