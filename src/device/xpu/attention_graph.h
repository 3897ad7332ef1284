// Attention as a graph that oneDNN recognises as one partition.
#pragma once

#include <oneapi/dnnl/dnnl_graph.hpp>
#include <vector>

#include "device/xpu/onednn.h"

namespace megalith {

/// The ids of its inputs and outputs are their roles.
struct AttentionGraph {
  dnnl::graph::compiled_partition partition;
  std::vector<dnnl::graph::logical_tensor> inputs;
  std::vector<dnnl::graph::logical_tensor> outputs;
  std::string refusal;  ///< Empty if it has been compiled.
};

AttentionGraph compile_attention(const OnednnAttention::Form& form, const dnnl::engine& engine);

}  // namespace megalith
