// A rank's place in one group of the mesh, and what the group is for.
#pragma once

namespace megalith {

/// It decides how much of a GPU the group's collectives may take.
enum class GroupUse {
  kExposed,     ///< The device waits for them: tensor parallelism.
  kAllToAll,    ///< Every rank sends to every other: Ulysses and expert parallelism.
  kOverlapped,  ///< They run beside the device's work: weights and gradients.
  kPipeline,    ///< The same, and the group has routes between its stages.
  kScalars,     ///< They carry only a few numbers.
};

struct GroupPlace {
  int size = 1;
  int rank = 0;
  int colour = 0;  ///< The same on the ranks of one group, and different between groups.
  GroupUse use = GroupUse::kExposed;
};

}  // namespace megalith
