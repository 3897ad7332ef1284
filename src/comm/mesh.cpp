#include "comm/mesh.h"

#include "base/error.h"

namespace megalith {
namespace {

/// The group of `size` ranks that lie `step` apart, and of which this rank is one.
Group group_along(World& world, Device& device, int64_t step, int64_t size,
                  bool has_routes = false) {
  const auto place = static_cast<int>(world.rank() / step % size);
  const auto first = static_cast<int>(world.rank() - place * step);
  std::unique_ptr<Link> link = size > 1 ? world.connect(device, first, place) : nullptr;
  if (link && has_routes) link->open_routes();
  return {device, static_cast<int>(size), place, std::move(link)};
}

}  // namespace

Mesh::Mesh(World& of, Device& device, const MeshShape& shape)
    : world(of),
      tensor(group_along(of, device, 1, shape.tensor)),
      sequence(group_along(of, device, shape.tensor, shape.sequence)),
      replicas(group_along(of, device, shape.tensor, shape.sequence * shape.data)),
      pipeline(group_along(of, device, shape.ranks() / shape.pipeline, shape.pipeline, true)),
      all(group_along(of, device, 1, shape.ranks())),
      experts(group_along(of, device, shape.tensor, shape.experts)),
      expert_replicas(group_along(of, device, shape.tensor * shape.experts,
                                  shape.experts > 1 ? replicas.size() / shape.experts : 1)) {
  expect(shape.ranks() == of.size(), "a mesh covers its world");
  expect(replicas.size() % shape.experts == 0, "the expert axis divides the replicas");
}

}  // namespace megalith
