// Which run a checkpoint belongs to, and which checkpoints it descends from.
//
// A run consists of segments, each of which one job trains without loading a checkpoint. The
// checkpoints of a segment descend from one another, so the last ancestor in each segment
// identifies all ancestors, even pruned ones.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/json.h"

namespace megalith {

struct CheckpointId {
  std::string segment;
  int64_t iteration = 0;
};

struct Lineage {
  std::string run;  ///< A run that moves on to another --save folder becomes another run.
  CheckpointId id;
  std::vector<CheckpointId> ancestors;  ///< The last of each segment. The parent is at the end.

  /// Sets the ancestors to those of `parent`, followed by `parent` itself.
  void follow(const Lineage& parent);

  /// Whether `other` is this checkpoint or one of its ancestors in the same run.
  bool descends_from(const Lineage& other) const;
};

/// For a new run or segment. It is random, since two jobs may have the same flags.
std::string new_lineage_id();

Json to_json(const Lineage& lineage);

/// Both throw a Json::exception. A manifest without a lineage, as from a converter, gets one
/// from its architecture and its seed: all checkpoints that share those form one segment.
Lineage lineage_from(const Json& json);
Lineage lineage_in_manifest(const Json& manifest);

}  // namespace megalith
