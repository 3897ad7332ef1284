// How a run is spread over its ranks. It changes the speed and the memory, not the results.
#pragma once

#include "comm/mesh.h"
#include "offload/offload_settings.h"
#include "pipeline/schedule.h"

namespace megalith {

/// Which activations a backward pass computes again instead of keeping them.
struct Recomputation {
  enum class Granularity { kNone, kSelective, kFull };
  enum class Method {
    kUniform,  ///< All blocks, in groups of `layers`.
    kBlock,    ///< The first `layers` blocks of each chunk, one by one.
  };

  Granularity granularity = Granularity::kNone;
  Method method = Method::kUniform;
  int64_t layers = 1;

  /// FPDT: a block runs and is recomputed on this many tokens at a time. 0 turns that off.
  int64_t chunk_tokens = 0;
  bool offloads_chunks = false;  ///< FPDT keeps what attention saves in host memory.

  // These two apply to the saved inputs of blocks or chunks.
  bool offloads = false;    ///< They are kept in host memory.
  bool partitions = false;  ///< They are split among the tensor-parallel ranks.
};

struct Layout {
  MeshShape mesh;
  bool sequence_parallel = false;  ///< Megatron's sequence parallelism; only with a tensor axis.
  int64_t zero_stage = 0;          ///< Above 0 only with more than one replica.
  int64_t chunks = 1;  ///< Virtual stages per pipeline stage. More than one interleaves them.
  bool zero_bubble = false;
  Recomputation recomputation;
  OffloadSettings offload;
  bool eager_1f1b = false;     ///< Only with a pipeline that does not interleave.
  int64_t overlap_chunks = 0;  ///< See PassSettings.

  PipelineShape pipeline() const { return {mesh.pipeline, chunks, zero_bubble, eager_1f1b}; }

  /// Whether the weights stay on the device, whole, between their uses.
  bool keeps_weights() const { return zero_stage < 3 && offload.parameters == MemoryTier::kDevice; }

  bool gathers_while_reducing() const { return zero_stage == 3; }
};

}  // namespace megalith
