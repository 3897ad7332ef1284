#include "ops/parallel/token_chunks.h"

#include "harness.h"
#include "ops/core/elementwise.h"
#include "ops/core/norm.h"

namespace megalith {
namespace {

Value normed(OpRun& run, const std::string& name, const Value& x) {
  return norm(run.context, x, {NormKind::kRms, 1e-5F, run.replicated(name, {1, kHidden})});
}

/// A block and a half, without attention itself. Asking for an operand launches a kernel, so the
/// first of two passes only creates them.
Value blocks(OpRun& run, bool is_interrupted) {
  Context& context = run.context;
  const auto attention = [&](const std::string& name, const Value& x) {
    const Value heads = column_parallel_linear(context, normed(run, name + ".norm", x),
                                               run.column_parallel(name + ".qkv", {6, kHidden}));
    return row_parallel_linear(context, heads, run.row_parallel(name + ".output", {kHidden, 6}),
                               {x, run.dropout_mask()});
  };
  Value x;
  for (int pass = 0; pass < 2; ++pass) {
    x = attention("first", run.stream("x"));
    if (is_interrupted) x = scale(context, x, 2);
    x = mlp(context, normed(run, "mlp.norm", x), run.swiglu_mlp("mlp"), {x});
    x = attention("second", x);
  }
  return x;
}

TEST(TokenChunks, ChangeNoBitOfAChainOfOpsOrOfOneThatAnotherOpInterrupts) {
  for (const bool is_interrupted : {false, true}) {
    const Op op = [&](OpRun& run) -> Values { return {blocks(run, is_interrupted)}; };
    for (OpOptions options : {OpOptions{}, {.recomputes = true}, {.defers = true}}) {
      options.mesh.tensor = 2;
      for (const bool sequence_parallel : {false, true}) {
        options.sequence_parallel = sequence_parallel;
        options.overlap_chunks = 1;
        const OpResult whole = run_op(op, options);
        options.overlap_chunks = 3;
        EXPECT_TRUE(is_close(run_op(op, options), whole, 0));
      }
    }
  }
}

/// Writes down when each collective starts and when it is awaited, and a dot wherever GEMMs ran.
class LoggingLink final : public Link {
 public:
  LoggingLink(DryDevice& device, std::string& log) : device_(device), log_(log) {}

  std::unique_ptr<Transfer> start(const Message& message) override {
    const char letter = message.kind == Collective::kAllGather ? 'G' : 'R';
    write(letter);
    return std::make_unique<Logged>(*this, static_cast<char>(letter + 'a' - 'A'));
  }

 private:
  struct Logged final : Transfer {
    Logged(LoggingLink& of, char as) : link(of), letter(as) {}
    void wait() override { link.write(letter); }

    LoggingLink& link;
    char letter;
  };

  void write(char letter) {
    if (device_.take_cost().flops > 0) log_ += '.';
    log_ += letter;
  }

  DryDevice& device_;
  std::string& log_;
};

/// From attention's output through the MLP, and then back.
std::string order_of(bool sequence_parallel, int64_t chunks) {
  DryDevice device({});
  World world(2);
  const OpOptions options{
      .mesh = {.tensor = 2}, .sequence_parallel = sequence_parallel, .overlap_chunks = chunks};
  std::string log;
  OpRun run(device, world, options);
  Context& context = run.context;
  context.mesh.tensor.use(std::make_unique<LoggingLink>(device, log));
  const LinearWeights qkv = run.column_parallel("qkv", {6, kHidden});
  const LinearWeights output = run.row_parallel("output", {kHidden, 6});
  const MlpWeights weights = run.swiglu_mlp("mlp");
  run.replicated("norm", {1, kHidden});
  const Value heads = column_parallel_linear(context, run.stream("x"), qkv);
  log.clear();
  const Value x = row_parallel_linear(context, heads, output);
  const Value out = mlp(context, normed(run, "norm", x), weights, {x});
  device.run_postponed();
  log += ' ';
  out.slot->give(device, device.empty_like(out.tensor));
  context.tape.backward();
  return log;
}

// A capital letter starts a gather or a reduction, and a small one waits for it.
TEST(TokenChunks, LeaveGemmsBetweenTheStartOfACollectiveAndTheWaitForIt) {
  EXPECT_EQ(order_of(false, 1), ".Rr.Rr .R.r.R.r");
  EXPECT_EQ(order_of(false, 2), ".R.Rr.Rr.Rrr .R.R.rr.R.R.rr");
  EXPECT_EQ(order_of(true, 1), ".RrGg.Rr Gg.G.Rg.rGg.G.Rg.r");
  EXPECT_EQ(order_of(true, 2), ".R.RrGrGg.Rg.Rrr G.g.G.R.grG.g.G.R.g.r");
}

}  // namespace
}  // namespace megalith
