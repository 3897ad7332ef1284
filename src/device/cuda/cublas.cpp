// cuBLASLt is column-major, so it sees each of our matrices transposed. It is therefore asked for
// outᵀ = bᵀ · aᵀ: our b is its A, our a is its B, and our bias runs down the rows of its D.
#include "device/cuda/cublas.h"

#include <cublasLt.h>
#include <dlfcn.h>

#include <array>
#include <map>
#include <utility>
#include <vector>

#include "base/error.h"
#include "device/cuda/runtime.h"

namespace megalith {
namespace {

void* load_cublas() {
  const std::string name = fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR);
  void* library = load_library(name);
  if (library == nullptr) {
    refuse("the GPU needs {} ({}); put CUDA {}'s lib64 on LD_LIBRARY_PATH, or pass --device cpu",
           name, dlerror(), kCudaMajorVersion);
  }
  return library;
}

/// The function that the header declares, taken from the loaded library.
#define MEGALITH_IMPORT(function) \
  reinterpret_cast<decltype(&(function))>(find_symbol(library, #function))

struct Functions {
  void* library = load_cublas();
  decltype(&cublasLtGetVersion) version = MEGALITH_IMPORT(cublasLtGetVersion);
  decltype(&cublasLtCreate) create = MEGALITH_IMPORT(cublasLtCreate);
  decltype(&cublasLtDestroy) destroy = MEGALITH_IMPORT(cublasLtDestroy);
  decltype(&cublasLtGetStatusString) status_string = MEGALITH_IMPORT(cublasLtGetStatusString);
  decltype(&cublasLtMatrixLayoutCreate) create_layout = MEGALITH_IMPORT(cublasLtMatrixLayoutCreate);
  decltype(&cublasLtMatrixLayoutDestroy) destroy_layout =
      MEGALITH_IMPORT(cublasLtMatrixLayoutDestroy);
  decltype(&cublasLtMatmulDescCreate) create_operation = MEGALITH_IMPORT(cublasLtMatmulDescCreate);
  decltype(&cublasLtMatmulDescDestroy) destroy_operation =
      MEGALITH_IMPORT(cublasLtMatmulDescDestroy);
  decltype(&cublasLtMatmulDescSetAttribute) set_operation =
      MEGALITH_IMPORT(cublasLtMatmulDescSetAttribute);
  decltype(&cublasLtMatmulPreferenceCreate) create_preference =
      MEGALITH_IMPORT(cublasLtMatmulPreferenceCreate);
  decltype(&cublasLtMatmulPreferenceDestroy) destroy_preference =
      MEGALITH_IMPORT(cublasLtMatmulPreferenceDestroy);
  decltype(&cublasLtMatmulPreferenceSetAttribute) set_preference =
      MEGALITH_IMPORT(cublasLtMatmulPreferenceSetAttribute);
  decltype(&cublasLtMatmulAlgoGetHeuristic) heuristic =
      MEGALITH_IMPORT(cublasLtMatmulAlgoGetHeuristic);
  decltype(&cublasLtMatmul) matmul = MEGALITH_IMPORT(cublasLtMatmul);
};

template <class Handle>
using OwnedByCublas = Owned<Handle, cublasStatus_t>;

cudaDataType_t cuda_type(DType type) {
  if (type == DType::kF32) return CUDA_R_32F;
  if (type == DType::kE4M3) return CUDA_R_8F_E4M3;
  if (type == DType::kE5M2) return CUDA_R_8F_E5M2;
  return type == DType::kBF16 ? CUDA_R_16BF : CUDA_R_16F;
}

constexpr int kMaxAlgorithms = 8;

/// Bounds the cache, since experts and unpadded batches keep producing new forms.
constexpr size_t kMaxPlans = 16384;

/// A trial repeats the GEMM, so the GEMM must not accumulate in place. Odd sizes seldom recur.
bool suits_trial(const CublasGemm& gemm) {
  return !gemm.is_in_place() && gemm.out.rows() % 16 == 0 && gemm.a.rows() % 16 == 0;
}

struct Plan {
  GemmForm form;
  std::string name;
  OwnedByCublas<cublasLtMatmulDesc_t> operation;
  OwnedByCublas<cublasLtMatrixLayout_t> a, b, out;
  OwnedByCublas<cublasLtMatrixLayout_t> addend;  ///< Null if it has the layout of `out`.
  std::vector<cublasLtMatmulAlgo_t> algorithms;
  bool has_all_algorithms = false;

  /// An in-place GEMM must pass the same descriptor for C and D.
  cublasLtMatrixLayout_t addend_layout() const { return addend ? addend.get() : out.get(); }
};

class LoadedCublas final : public Cublas {
 public:
  LoadedCublas(CudaDevice& device, const std::string& gpu_name)
      : device_(device),
        handle_(create(lt_.create, lt_.destroy)),
        tuner_(device, fmt::format("{}, cuBLASLt {}", gpu_name, lt_.version())) {}

  bool try_multiply(const CublasGemm& gemm, void* workspace) override {
    Plan& plan = plan_for(gemm);
    if (plan.algorithms.empty()) return false;
    point_to_operands(plan, gemm);
    if (tuner_.wants_trial(plan.name) && suits_trial(gemm)) {
      tuner_.benchmark(plan.name, std::ssize(all_algorithms(plan)),
                       [&](int64_t i) { queue(gemm, plan, plan.algorithms[i], workspace); });
    }
    const int64_t choice = tuner_.choice(plan.name);
    if (choice > 0 && choice >= std::ssize(all_algorithms(plan))) {
      fail("the checkpoint names algorithm {} for the GEMM {}, and {} has only {}", choice,
           plan.name, tuner_.library(), plan.algorithms.size());
    }
    queue(gemm, plan, plan.algorithms[choice], workspace);
    return true;
  }

  GemmTuner& tuner() override { return tuner_; }

 private:
  void queue(const CublasGemm& gemm, const Plan& plan, const cublasLtMatmulAlgo_t& algorithm,
             void* workspace) const {
    // With a beta of 0 the library does not read C, so `out` may hold anything.
    const float alpha = 1;
    const float beta = gemm.addend ? 1 : 0;
    const Tensor& addend = gemm.addend ? gemm.addend : gemm.out;
    check(lt_.matmul(handle_.get(), plan.operation.get(), &alpha, gemm.b.data(), plan.b.get(),
                     gemm.a.data(), plan.a.get(), &beta, addend.data(), plan.addend_layout(),
                     gemm.out.data(), plan.out.get(), &algorithm, workspace, kGemmWorkspaceBytes,
                     device_.stream()));
  }

  void check(cublasStatus_t status) const {
    if (status == CUBLAS_STATUS_SUCCESS) return;
    fail("cuBLASLt failed: {}{}", lt_.status_string(status),
         status == CUBLAS_STATUS_ALLOC_FAILED ? "; the GPU is out of memory, so try a smaller "
                                                "--micro-batch-size, and check with nvidia-smi "
                                                "whether another process holds it"
                                              : "");
  }

  template <class Handle, class... Parameters>
  OwnedByCublas<Handle> create(cublasStatus_t (*make)(Handle*, Parameters...),
                               cublasStatus_t (*destroy)(Handle),
                               std::type_identity_t<Parameters>... arguments) const {
    Handle handle = nullptr;
    check(make(&handle, arguments...));
    return {handle, destroy};
  }

  /// The library checks the size of each attribute, so callers name the type.
  template <class Value>
  void set(const Plan& plan, cublasLtMatmulDescAttributes_t attribute, Value value) const {
    check(lt_.set_operation(plan.operation.get(), attribute, static_cast<const void*>(&value),
                            sizeof value));
  }

  void point_to_operands(const Plan& plan, const CublasGemm& gemm) const {
    const auto point = [&](cublasLtMatmulDescAttributes_t attribute, const Tensor& to) {
      if (to) set<const void*>(plan, attribute, to.data());
    };
    point(CUBLASLT_MATMUL_DESC_BIAS_POINTER, gemm.bias);
    point(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, gemm.b_scale);
    point(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, gemm.a_scale);
  }

  OwnedByCublas<cublasLtMatrixLayout_t> layout_of(const MatrixForm& matrix) const {
    return create(lt_.create_layout, lt_.destroy_layout, cuda_type(matrix.type), matrix.columns,
                  matrix.rows, matrix.stride);
  }

  Plan& plan_for(const CublasGemm& gemm) {
    GemmForm form = form_of(gemm);
    form.multiprocessors = device_.gemm_multiprocessors();
    if (const auto known = plans_.find(form); known != plans_.end()) return known->second;
    if (plans_.size() == kMaxPlans) plans_.clear();
    Plan plan = describe(form);
    point_to_operands(plan, gemm);  // The heuristic takes the bias's alignment from this.
    add_algorithms(plan, 1);
    return plans_.emplace(form, std::move(plan)).first->second;
  }

  /// The heuristic takes longer to find several, so it is asked only for a form that is tuned.
  const std::vector<cublasLtMatmulAlgo_t>& all_algorithms(Plan& plan) const {
    if (!std::exchange(plan.has_all_algorithms, true)) add_algorithms(plan, kMaxAlgorithms);
    return plan.algorithms;
  }

  /// CUBLAS_COMPUTE_32F sums in fp32, and never rounds fp32 operands to TF32.
  Plan describe(const GemmForm& form) const {
    Plan plan = {.form = form,
                 .name = form.name(),
                 .operation = create(lt_.create_operation, lt_.destroy_operation,
                                     CUBLAS_COMPUTE_32F, CUDA_R_32F),
                 .a = layout_of(form.a),
                 .b = layout_of(form.b),
                 .out = layout_of(form.out),
                 .addend = {nullptr, lt_.destroy_layout}};
    if (form.addend.rows > 0 && form.addend.stride != form.out.stride) {
      plan.addend = layout_of(form.addend);
    }
    set<int32_t>(plan, CUBLASLT_MATMUL_DESC_TRANSA, form.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N);
    set<int32_t>(plan, CUBLASLT_MATMUL_DESC_TRANSB, form.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N);
    // A GEMM that plans for all multiprocessors needs a second wave if NCCL holds some of them.
    if (form.multiprocessors > 0)
      set<int32_t>(plan, CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET, form.multiprocessors);
    // Fast accumulation keeps fewer bits, which is too few for the long sums of gradients.
    if (form.a.type == DType::kE4M3 && form.b.type == DType::kE4M3)
      set<int8_t>(plan, CUBLASLT_MATMUL_DESC_FAST_ACCUM, 1);
    // The bias has the type of D unless the library is told otherwise.
    if (form.bias.rows > 0) {
      set<uint32_t>(plan, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    }
    return plan;
  }

  OwnedByCublas<cublasLtMatmulPreference_t> preference_for(const GemmForm& form) const {
    auto preference = create(lt_.create_preference, lt_.destroy_preference);
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      check(lt_.set_preference(preference.get(), attribute, &value, sizeof value));
    };
    const MatrixForm& addend = form.addend.rows > 0 ? form.addend : form.out;
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kGemmWorkspaceBytes});
    // The other split-K schemes round partial sums to the output type.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, form.b.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, form.a.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, addend.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, form.out.alignment);
    return preference;
  }

  void add_algorithms(Plan& plan, int wanted) const {
    std::array<cublasLtMatmulHeuristicResult_t, kMaxAlgorithms> results{};
    int count = 0;
    const cublasStatus_t status = lt_.heuristic(
        handle_.get(), plan.operation.get(), plan.b.get(), plan.a.get(), plan.addend_layout(),
        plan.out.get(), preference_for(plan.form).get(), wanted, results.data(), &count);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED) check(status);
    for (auto i = std::ssize(plan.algorithms); i < count; ++i) {
      if (results[i].state == CUBLAS_STATUS_SUCCESS) plan.algorithms.push_back(results[i].algo);
    }
  }

  CudaDevice& device_;
  Functions lt_;
  OwnedByCublas<cublasLtHandle_t> handle_;
  GemmTuner tuner_;
  std::map<GemmForm, Plan> plans_;
};

}  // namespace

void Cublas::multiply(const CublasGemm& gemm, void* workspace) {
  if (try_multiply(gemm, workspace)) return;
  fail("cuBLASLt has no algorithm for {} matrices of {} x {} and {} x {}; try sizes that 8 divides",
       name_of(gemm.a.type()), gemm.a.rows(), gemm.a.columns(), gemm.b.rows(), gemm.b.columns());
}

std::unique_ptr<Cublas> open_cublas(CudaDevice& device, const std::string& gpu_name) {
  return std::make_unique<LoadedCublas>(device, gpu_name);
}

}  // namespace megalith
