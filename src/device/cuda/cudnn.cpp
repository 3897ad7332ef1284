// The only file that includes cuDNN's front end, which is slow to compile.
#include "device/cuda/cudnn.h"

#include <dlfcn.h>

#include <bit>
#include <cstdlib>
#include <map>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/error.h"
#include "device/cuda/runtime.h"

// The front end calls cuDNN through the handle below, and leaves out its copy of nlohmann's JSON
// library, which would clash with ours.
#define NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING
#define CUDNN_FRONTEND_SKIP_JSON_LIB

namespace cudnn_frontend {

void* cudnn_dlhandle = nullptr;

namespace detail {

/// Hides ::dlopen from the front end. The front end tries the runtimes of CUDA 12 and 13, and
/// gives up on a machine that has both. This lets it find only the one that we were built with.
static void* dlopen(std::string_view name, int /*flags*/) {
  const std::string ours = fmt::format("libcudart.so.{}", megalith::kCudaMajorVersion);
  if (name.starts_with("libcudart") && name != ours) return nullptr;
  return megalith::load_library(std::string(name));
}

}  // namespace detail

namespace graph {

/// Whether the graph that this thread is building asks for CudnnBackward::kOrdered.
static thread_local bool orders_its_sums = false;

/// Hides the front end's function of this name. Its only switch for that mode is an environment
/// variable, which a program with threads cannot safely set.
static const char* get_environment(const char* name) {
  if (std::string_view(name) != "CUDNN_FRONTEND_ATTN_DP_WORKSPACE_LIMIT") return std::getenv(name);
  return orders_its_sums ? "0" : "-1";
}

}  // namespace graph
}  // namespace cudnn_frontend

#include <cudnn_frontend.h>

namespace megalith {
namespace {

namespace frontend = cudnn_frontend;
using frontend::graph::Graph;
using Attributes = frontend::graph::Tensor_attributes;
using Node = std::shared_ptr<Attributes>;
using enum CudnnAttention::Role;
using enum CudnnAttention::TableRow;

// The numbers by which a graph knows its tensors.
constexpr int64_t kLseUid = 1;
constexpr int64_t kDenominatorsUid = 2;
int64_t uid_of_tensor(int role) { return 100 + role; }
int64_t uid_of_table_row(int row) { return 200 + row; }

/// Everything about a call that its graph depends on: the key of the cache of graphs.
std::vector<int64_t> form_of(const CudnnAttention& call) {
  std::vector<int64_t> form = {static_cast<int64_t>(call.tensors[kQ].type()),
                               call.sequences,
                               call.query_length,
                               call.key_length,
                               call.is_ragged,
                               call.head_size,
                               std::bit_cast<int32_t>(call.scale),
                               call.is_causal,
                               call.window,
                               std::bit_cast<int32_t>(call.dropout),
                               call.has_alibi,
                               call.splits_lse,
                               call.is_backward() ? static_cast<int64_t>(call.backward) : -1};
  for (const Tensor& tensor : call.tensors) {
    if (tensor) form.insert(form.end(), {tensor.columns(), tensor.stride()});
  }
  return form;
}

class GraphWriter {
 public:
  GraphWriter(Graph& graph, const CudnnAttention& call) : graph_(graph), call_(call) {
    const bool is_bf16 = call.tensors[kQ].type() == DType::kBF16;
    graph.set_io_data_type(is_bf16 ? frontend::DataType_t::BFLOAT16 : frontend::DataType_t::HALF)
        .set_intermediate_data_type(frontend::DataType_t::FLOAT)
        .set_compute_data_type(frontend::DataType_t::FLOAT);
  }

  void write_forward() {
    auto options =
        options_of<frontend::graph::SDPA_attributes>().set_generate_stats(!call_.splits_lse);
    if (call_.splits_lse)
      options.set_logit_max(statistic(kLseUid)).set_score_sum_exp(statistic(kDenominatorsUid));
    const auto [out, lse] = graph_.sdpa(input(kQ), input(kK), input(kV), options);
    describe(out->set_output(true), kOut);
    if (!call_.splits_lse) describe_lse(lse->set_output(true));
  }

  void write_backward() {
    auto options =
        options_of<frontend::graph::SDPA_backward_attributes>().set_deterministic_algorithm(
            call_.backward != CudnnBackward::kAtomic);
    Attributes lse;
    describe_lse(lse);
    const auto [q, k, v] = graph_.sdpa_backward(input(kQ), input(kK), input(kV), input(kOut),
                                                input(kOutGradient), graph_.tensor(lse), options);
    describe(q->set_output(true), kQGradient);
    describe(k->set_output(true), kKGradient);
    describe(v->set_output(true), kVGradient);
  }

 private:
  template <class Options>
  Options options_of() {
    Options options;
    options.set_attn_scale(call_.scale);
    if (call_.is_causal) {
      options.set_diagonal_alignment(frontend::DiagonalAlignment_t::TOP_LEFT)
          .set_diagonal_band_right_bound(0);
    }
    if (call_.window > 0) options.set_diagonal_band_left_bound(static_cast<int>(call_.window));
    if (call_.has_alibi) options.set_alibi_mask(true);
    if (call_.is_ragged) {
      options.set_padding_mask(true)
          .set_seq_len_q(table_row(kQueryLengths, call_.sequences))
          .set_seq_len_kv(table_row(kKeyLengths, call_.sequences));
    }
    if (call_.dropout > 0) {
      options.set_dropout(call_.dropout, table_row(kSeed, 1), table_row(kSeedOffset, 1));
    }
    return options;
  }

  /// cuDNN orders dimensions as [sequences, heads, length, channels], whatever their strides.
  void describe(Attributes& node, int role) {
    const Tensor& tensor = call_.tensors[role];
    const int64_t length = call_.length_of(role);
    const int64_t head_size = call_.head_size;
    node.set_uid(uid_of_tensor(role))
        .set_dim({call_.sequences, tensor.columns() / head_size, length, head_size})
        .set_stride({length * tensor.stride(), head_size, tensor.stride(), 1});
    if (call_.is_ragged) node.set_ragged_offset(table_row(role, call_.sequences + 1));
  }

  void describe_lse(Attributes& node) const {
    const int64_t length = call_.query_length;
    node.set_uid(kLseUid)
        .set_dim({call_.sequences, call_.heads(), length, 1})
        .set_stride({call_.heads() * length, length, 1, 1})
        .set_data_type(frontend::DataType_t::FLOAT);
  }

  /// An output that is laid out like the log-sum-exp.
  Node statistic(int64_t uid) {
    Attributes node;
    describe_lse(node);
    return graph_.tensor(node.set_uid(uid).set_output(true));
  }

  Node input(int role) {
    Attributes node;
    describe(node, role);
    return graph_.tensor(node);
  }

  Node table_row(int row, int64_t size) {
    return graph_.tensor(Attributes()
                             .set_uid(uid_of_table_row(row))
                             .set_dim({size, 1, 1, 1})
                             .set_stride({1, 1, 1, 1})
                             .set_data_type(row < kSeed ? frontend::DataType_t::INT32
                                                        : frontend::DataType_t::INT64));
  }

  Graph& graph_;
  const CudnnAttention& call_;
};

class LoadedCudnn final : public Cudnn {
 public:
  LoadedCudnn(Owned<cudnnHandle_t, cudnnStatus_t> handle, int capability)
      : handle_(std::move(handle)), capability_(capability) {}

  CudnnPlan prepare(const CudnnAttention& call) override {
    const auto [place, is_new] = graphs_.try_emplace(form_of(call));
    if (is_new) place->second.plan = build(place->second.graph, call);
    return place->second.plan;
  }

  void run(const CudnnAttention& call, float* lse, int32_t* table, void* workspace) override {
    std::unordered_map<int64_t, void*> addresses = {{kLseUid, lse}};
    if (call.splits_lse) addresses[kDenominatorsUid] = lse + call.lse_size();
    for (int row = 0; row < kTableRows; ++row) {
      if (row < kRoles && !call.tensors[row]) continue;
      if (row < kRoles) addresses[uid_of_tensor(row)] = call.tensors[row].data();
      if (row < kSeed ? call.is_ragged : call.dropout > 0)
        addresses[uid_of_table_row(row)] = table + row * call.table_stride();
    }
    auto status = graphs_.at(form_of(call)).graph.execute(handle_.get(), addresses, workspace);
    if (status.is_bad()) fail("cuDNN's attention failed: {}", status.get_message());
  }

 private:
  struct PlannedGraph {
    Graph graph;
    CudnnPlan plan;
  };

  /// Takes the first plan of cuDNN's heuristic that builds; nothing is timed.
  CudnnPlan build(Graph& graph, const CudnnAttention& call) {
    GraphWriter writer(graph.set_sm_version(capability_), call);
    if (call.is_backward()) {
      writer.write_backward();
    } else {
      writer.write_forward();
    }
    frontend::graph::orders_its_sums = call.backward == CudnnBackward::kOrdered;
    try {
      auto status = graph.build(handle_.get(), {frontend::HeurMode_t::A});
      return status.is_good() ? CudnnPlan{graph.get_workspace_size()}
                              : refusal(call, status.get_message());
    } catch (const std::runtime_error& error) {
      return refusal(call, error.what());
    }
  }

  static CudnnPlan refusal(const CudnnAttention& call, std::string_view reason) {
    const std::string advice =
        frontend::detail::get_backend_version() < CUDNN_VERSION
            ? fmt::format(
                  "; this build was made with the newer cuDNN {}.{}.{}, so put that on "
                  "LD_LIBRARY_PATH",
                  CUDNN_MAJOR, CUDNN_MINOR, CUDNN_PATCHLEVEL)
            : "";
    return {.refusal = fmt::format("cuDNN {} refuses {} tokens with heads of {}: {:.400}{}",
                                   frontend::detail::get_backend_version_string(), call.key_length,
                                   call.head_size, reason, advice)};
  }

  Owned<cudnnHandle_t, cudnnStatus_t> handle_;
  int capability_;
  std::map<std::vector<int64_t>, PlannedGraph> graphs_;
};

/// cuDNN compiles attention with NVRTC, which in turn needs its built-ins. Each is asked for by its
/// bare name, so in a toolkit that is not on the loader's path it is found only if already loaded.
void preload_runtime_compiler() {
  void* nvrtc = load_library(fmt::format("libnvrtc.so.{}", kCudaMajorVersion));
  if (nvrtc == nullptr) return;  // cuDNN may have a copy beside it.
  int major_version = 0;
  int minor_version = 0;
  const auto get_version =
      reinterpret_cast<int (*)(int*, int*)>(find_symbol(nvrtc, "nvrtcVersion"));
  get_version(&major_version, &minor_version);
  load_library(fmt::format("libnvrtc-builtins.so.{}.{}", major_version, minor_version));
}

}  // namespace

OpenedCudnn open_cudnn(cudaStream_t stream, int capability) {
  const std::string name = fmt::format("libcudnn.so.{}", CUDNN_MAJOR);
  const std::string advice =
      fmt::format("put cuDNN {} for CUDA {} on LD_LIBRARY_PATH", CUDNN_MAJOR, kCudaMajorVersion);
  frontend::cudnn_dlhandle = load_library(name);
  if (frontend::cudnn_dlhandle == nullptr) {
    if (load_library("libcudnn.so.8") != nullptr) return {.state = "cuDNN 8 is too old; " + advice};
    return {.state = fmt::format("{} cannot be loaded; {}", name, advice)};
  }
  const auto version = static_cast<int>(frontend::detail::get_backend_version());
  if (version == 91000 || version == 91001) {
    return {.state =
                "cuDNN 9.10.0 and 9.10.1 give wrong results; put 9.10.2 or later on "
                "LD_LIBRARY_PATH"};
  }
  // The front end does not use the runtime that is linked into the program.
  if (const std::string runtime = fmt::format("libcudart.so.{}", kCudaMajorVersion);
      load_library(runtime) == nullptr) {
    return {.state = fmt::format("cuDNN needs {}; put it on LD_LIBRARY_PATH", runtime)};
  }
  preload_runtime_compiler();
  cudnnHandle_t created = nullptr;
  cudnnStatus_t status = frontend::detail::create_handle(&created);
  Owned<cudnnHandle_t, cudnnStatus_t> handle(created, frontend::detail::destroy_handle);
  if (status == CUDNN_STATUS_SUCCESS) status = frontend::detail::set_stream(created, stream);
  if (status != CUDNN_STATUS_SUCCESS) {
    return {.state = fmt::format("cuDNN does not start ({}); {}",
                                 frontend::detail::get_error_string(status), advice)};
  }
  return {std::make_unique<LoadedCudnn>(std::move(handle), capability),
          "cuDNN " + frontend::detail::get_backend_version_string(), version};
}

}  // namespace megalith
