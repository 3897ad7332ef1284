#include "comm/mesh.h"

#include "base/error.h"

namespace megalith {
namespace {

using enum GroupUse;

/// The group of `size` ranks with stride `step` that contains this rank.
Group group_along(World& world, Device& device, int64_t step, int64_t size, GroupUse use) {
  const auto place = static_cast<int>(world.rank() / step % size);
  const auto first = static_cast<int>(world.rank() - place * step);
  std::unique_ptr<Link> link =
      size > 1 ? world.connect(device, {static_cast<int>(size), place, first, use}) : nullptr;
  if (link && use == kPipeline) link->open_routes();
  return {device, static_cast<int>(size), place, std::move(link)};
}

}  // namespace

Mesh::Mesh(World& of, Device& device, const MeshShape& shape)
    : world(of),
      tensor(group_along(of, device, 1, shape.tensor, kExposed)),
      sequence(group_along(of, device, shape.tensor, shape.sequence, kAllToAll)),
      context(group_along(of, device, shape.tensor * shape.sequence, shape.context, kAllToAll)),
      replicas(group_along(of, device, shape.tensor, shape.replicas(), kOverlapped)),
      pipeline(group_along(of, device, shape.ranks() / shape.pipeline, shape.pipeline, kPipeline)),
      all(group_along(of, device, 1, shape.ranks(), kScalars)),
      experts(group_along(of, device, shape.tensor, shape.experts, kAllToAll)),
      expert_replicas(group_along(of, device, shape.tensor * shape.experts,
                                  shape.experts > 1 ? replicas.size() / shape.experts : 1,
                                  kOverlapped)) {
  expect(shape.ranks() == of.size(), "a mesh covers its world");
  expect(replicas.size() % shape.experts == 0, "the expert axis divides the replicas");
}

}  // namespace megalith
