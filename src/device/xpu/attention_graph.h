// Attention as a graph, which oneDNN splits into the partitions that it can fuse.
#pragma once

#include <oneapi/dnnl/dnnl_graph.hpp>
#include <vector>

#include "device/xpu/onednn.h"

namespace megalith {

/// The id of an operand is its role. Higher ids are results that pass between partitions.
struct AttentionGraph {
  struct Partition {
    dnnl::graph::compiled_partition code;
    std::vector<dnnl::graph::logical_tensor> inputs;
    std::vector<dnnl::graph::logical_tensor> outputs;
  };

  std::vector<Partition> partitions;  ///< In the order in which they run.
  std::string refusal;                ///< Empty if it has been compiled.
};

AttentionGraph compile_attention(const OnednnAttention::Form& form, const dnnl::engine& engine);

}  // namespace megalith
