#include "engine/engine.h"

#include <algorithm>
#include <iterator>

#include "base/error.h"
#include "base/integers.h"
#include "base/machine.h"
#include "engine/fpdt.h"
#include "engine/teacher.h"
#include "models/registry.h"

namespace megalith {
namespace {

std::unique_ptr<OffloadStore> make_offload_store(Device& device, const OffloadSettings& settings) {
  return settings.any() ? std::make_unique<OffloadStore>(device, settings) : nullptr;
}

void require_host_memory(double needed) {
  if (const auto capacity = static_cast<double>(usable_memory_bytes()); needed > capacity) {
    refuse(
        "offloading to the cpu takes {:.1f} GiB of host memory, but there are {:.1f} GiB; try "
        "--offload-optimizer nvme, or more hosts",
        needed / kGiB, capacity / kGiB);
  }
}

Weights allocate(Device& device, Mesh& mesh, const StagePart& part, const ZeroSettings& settings,
                 int64_t state_buffers) {
  const auto needed_in = [&](MemoryTier tier) {
    return Weights::bytes_needed(mesh, part.units, settings, state_buffers, tier);
  };
  const double on_host = needed_in(MemoryTier::kHost);
  if (on_host > 0 && device.as_dry() == nullptr) require_host_memory(on_host);
  const double needed =
      needed_in(MemoryTier::kDevice) + (device.kind() == DeviceKind::kCpu ? on_host : 0);
  if (const auto capacity = static_cast<double>(device.capacity_bytes()); needed > capacity) {
    const bool trains = settings.purpose == Purpose::kTraining;
    refuse("the model's weights{} take {:.1f} GiB in {}, but {} has {:.1f} GiB; {}",
           trains ? ", gradients and optimizer state" : "", needed / kGiB, name_of(settings.type),
           device.description(), capacity / kGiB,
           trains ? "lower --num-layers or --hidden-size, or let megalith plan --search find a "
                    "layout that offloads or has more ranks"
                  : "try --bf16, or more ranks");
  }
  return {device, mesh, part.units, settings};
}

/// Waits for the oldest sends, until those of at most `tasks` tasks are in flight.
void limit_sends(std::deque<std::vector<Pending>>& sends, int64_t tasks) {
  for (; std::ssize(sends) > tasks; sends.pop_front()) {
    for (Pending& send : sends.front()) send.wait();
  }
}

}  // namespace

Engine::Engine(Device& device, Mesh& mesh, const EngineSettings& settings, Purpose purpose,
               int64_t state_buffers)
    : device_(device),
      mesh_(mesh),
      settings_(settings),
      pipeline_(settings.layout.pipeline()),
      model_(build_model(device, *settings.model,
                         {.longest = settings.seq_length,
                          .seed = settings.seed,
                          .tensor = mesh.tensor.share(),
                          .sequence_parallel = settings.layout.sequence_parallel,
                          .experts = mesh.experts.share(),
                          .purpose = purpose,
                          .update_rules = settings.update_rules})),
      part_(part_of_stage(model_, settings.layout, mesh.pipeline.rank())),
      offload_(make_offload_store(device, settings.layout.offload)),
      weights_(allocate(device, mesh, part_,
                        {settings.layout.zero_stage, settings.precision, purpose, offload(),
                         settings.master_type, settings.sums},
                        state_buffers)),
      reducer_(device, mesh, part_.units, weights_) {
  const Distillation& distillation = settings.distillation;
  if (!distillation.teacher) return;
  teacher_ = std::make_unique<Teacher>(device, mesh, settings);
  model_.losses.push_back(
      {.name = distillation.loss_name,
       .weight = distillation.weight * distillation.temperature * distillation.temperature});
}

Engine::~Engine() = default;

Engine* Engine::teacher() { return teacher_ ? &teacher_->engine() : nullptr; }

bool Engine::runs_teacher() const { return teacher_ && teacher_->takes_part(); }

void Engine::train(std::span<const HostBatch> micro_batches, const Losses& losses) {
  const Layout& layout = settings_.layout;
  const int64_t count = std::ssize(micro_batches);
  run([&](int64_t stage) { return training_schedule(pipeline_, stage, count); }, micro_batches,
      {.purpose = Purpose::kTraining,
       .sequence_parallel = layout.sequence_parallel,
       .recomputes_attention =
           layout.recomputation.granularity == Recomputation::Granularity::kSelective,
       .fp8 = settings_.fp8,
       .losses = &losses,
       .overlap_chunks = layout.overlap_chunks});
  const auto lap = timers_.time(Phase::kReduction);
  reducer_.finish();
}

void Engine::evaluate(std::span<const HostBatch> micro_batches, const Losses& losses) {
  const int64_t count = std::ssize(micro_batches);
  run([&](int64_t /*stage*/) { return inference_schedule(pipeline_, count); }, micro_batches,
      {.sequence_parallel = settings_.layout.sequence_parallel,
       .losses = &losses,
       .overlap_chunks = settings_.layout.overlap_chunks});
}

void Engine::score(std::span<const HostBatch> micro_batches, TargetScores& scores) {
  const int64_t count = std::ssize(micro_batches);
  run([&](int64_t /*stage*/) { return inference_schedule(pipeline_, count); }, micro_batches,
      {.sequence_parallel = settings_.layout.sequence_parallel,
       .overlap_chunks = settings_.layout.overlap_chunks,
       .scores = &scores});
}

Tensor Engine::logits(const HostBatch& tokens, std::shared_ptr<AttentionStrategy> cache) {
  expect(mesh_.all.size() == mesh_.tensor.size(), "one tensor-parallel group generates");
  Pass pass{{upload(device_, mesh_, false, tokens)}};
  if (cache) pass.batch.whole.attention = std::move(cache);
  prefetcher_.emplace(weights_, part_, inference_schedule(pipeline_, 1));
  return run_groups(part_.chunks.front(), pass, {}, {}).front().tensor;
}

void Engine::run(const ScheduleOfStage& schedule, std::span<const HostBatch> micro_batches,
                 const PassSettings& settings) {
  std::map<std::pair<int64_t, int64_t>, Pass> passes;
  const int64_t count = std::ssize(micro_batches);
  const std::vector<Task> tasks = with_receives(pipeline_, count, schedule)(mesh_.pipeline.rank());
  prefetcher_.emplace(weights_, part_, tasks);
  if (teacher_) teacher_->begin(tasks, settings);
  for (const Task& task : tasks) {
    const Chunk& chunk = part_.chunks[task.chunk];
    const bool is_last = task.micro_batch + 1 == count;
    const auto [place, is_new] = passes.try_emplace({task.micro_batch, task.chunk});
    Pass& pass = place->second;
    if (is_new) pass = begin_pass(chunk, micro_batches[task.micro_batch]);
    device_.set_overlaps_collectives(overlaps_collectives(task, is_last, settings.purpose));
    bool is_over = false;
    switch (task.kind) {
      case Task::Kind::kForward:
        forward(chunk, pass, settings);
        is_over = settings.purpose == Purpose::kInference;
        break;
      case Task::Kind::kBackward:
        backward(chunk, pass, is_last);
        is_over = !pipeline_.defers_weights(mesh_.pipeline.rank());
        break;
      case Task::Kind::kWeightGradients:
        finish_weight_gradients(chunk, pass, is_last);
        is_over = true;
        break;
      case Task::Kind::kReceiveActivations:
        post_receives(chunk, pass, kActivations);
        break;
      case Task::Kind::kReceiveGradients:
        post_receives(chunk, pass, kGradients);
        break;
    }
    reducer_.end_task();
    if (is_over) passes.erase(place);
  }
  device_.set_overlaps_collectives(false);
  for (auto& lane : sends_) limit_sends(lane, 0);
}

// The answer may change the bits of a GPU's GEMMs. So it follows from the schedule alone, not from
// what is in flight or from what is recomputed.
bool Engine::overlaps_collectives(const Task& task, bool is_last, Purpose purpose) const {
  // With fewer ranks, the collectives run for too small a part of the time.
  constexpr int64_t kManyTensorRanks = 4;
  const Layout& layout = settings_.layout;
  if (layout.mesh.tensor >= kManyTensorRanks && layout.overlap_chunks != 1) return true;
  if (layout.mesh.replicas() == 1 || settings_.sums == GradientSums::kReproducible) return false;
  if (layout.zero_stage == 3) return true;
  return purpose == Purpose::kTraining && (layout.zero_stage == 2 || is_last) &&
         task.kind != Task::Kind::kForward;
}

ChunkedBatch Engine::upload_batch(const HostBatch& micro_batch) {
  const Layout& layout = settings_.layout;
  const int64_t chunk_tokens = layout.recomputation.chunk_tokens;
  if (chunk_tokens == 0) return {upload(device_, mesh_, layout.sequence_parallel, micro_batch)};
  return upload_in_chunks(device_, mesh_, layout.sequence_parallel, micro_batch, chunk_tokens);
}

Engine::Pass Engine::begin_pass(const Chunk& chunk, const HostBatch& micro_batch) {
  const Recomputation& kept = settings_.layout.recomputation;
  Pass pass{upload_batch(micro_batch),
            ActivationStash(kept.offloads ? host_.get() : nullptr, kept.partitions)};
  // Multi-token prediction runs in the model's last chunk, which is the one without outputs.
  if (model_.mtp_layers == 0 || !chunk.outputs.empty()) return pass;
  HostBatch ahead = micro_batch;
  for (int64_t i = 0; i < model_.mtp_layers; ++i) {
    shift_left(ahead);
    pass.batch.whole.shifted.emplace_back(upload_batch(ahead).whole).host = nullptr;
  }
  return pass;
}

void Engine::forward(const Chunk& chunk, Pass& pass, PassSettings settings) {
  prefetcher_->prefetch();
  Values values;
  for (Tensor& x : receive(pass, kActivations)) values.push_back({std::move(x)});
  // The teacher's activations follow the student's.
  Values of_teacher(values.begin() + std::ssize(chunk.inputs), values.end());
  values.resize(chunk.inputs.size());
  if (runs_teacher()) {
    const auto lap = timers_.time(Phase::kForward);
    of_teacher = teacher_->forward(&chunk - part_.chunks.data(), pass.batch, std::move(of_teacher),
                                   pass.teacher_head);
    settings.teacher = &pass.teacher_head;
  }
  pass.inputs = slots_of(values);
  values = run_groups(chunk, pass, settings, std::move(values));
  pass.outputs = slots_of(values);
  pass.teacher_head = {};
  values.insert(values.end(), of_teacher.begin(), of_teacher.end());
  std::vector<Tensor> outputs;
  outputs.reserve(values.size());
  for (const Value& value : values) outputs.push_back(value.tensor);
  send(outputs, kActivations);
}

Values Engine::run_groups(const Chunk& chunk, Pass& pass, const PassSettings& settings,
                          Values values) {
  for (const LayerGroup& group : chunk.groups) {
    prefetcher_->acquire();
    Context& context = pass.contexts.emplace_back(device_, mesh_, settings);
    const auto run_layers = [this, &context, &pass, &group](Values flowing) {
      const bool is_observed = observer_ && !context.tape.is_replaying();
      for (const Layer& layer : group.layers) {
        Values outputs = run_layer(layer, context, pass, flowing);
        if (is_observed) observer_({layer, context, pass.batch, flowing, outputs});
        flowing = std::move(outputs);
      }
      return flowing;
    };
    {
      const auto lap = timers_.time(Phase::kForward);
      values = group.is_recomputed
                   ? pass.stash.recompute(context, values, group.layers.front().inputs, run_layers)
                   : run_layers(std::move(values));
      // Postponed work runs on into the next group, unless it would keep gathered weights alive.
      if (&group == &chunk.groups.back() || !settings_.layout.keeps_weights())
        device_.run_postponed();
    }
    prefetcher_->release();
    mesh_.world.poll();
  }
  return values;
}

Values Engine::run_layer(const Layer& layer, Context& context, Pass& pass, const Values& inputs) {
  if (!layer.is_block || pass.batch.chunks.empty())
    return layer.forward(context, pass.batch.whole, inputs);
  HostLink* host = settings_.layout.recomputation.offloads_chunks ? host_.get() : nullptr;
  return {run_in_chunks(context, pass.batch, layer, inputs.front(), pass.stash, host)};
}

void Engine::backward(const Chunk& chunk, Pass& pass, bool is_last) {
  const bool defers = pipeline_.defers_weights(mesh_.pipeline.rank());
  prefetcher_->prefetch();
  auto output = pass.outputs.begin();
  for (Tensor& gradient : receive(pass, kGradients))
    (*output++)->give(device_, std::move(gradient));
  for (size_t i = chunk.groups.size(); i-- > 0;) {
    const LayerGroup& group = chunk.groups[i];
    prefetcher_->acquire();
    {
      const auto lap = timers_.time(Phase::kBackward);
      pass.contexts[i].tape.backward(defers);
    }
    prefetcher_->release();
    if (!defers) reducer_.reduce(group.finished_units, is_last);
    mesh_.world.poll();
  }
  std::vector<Tensor> gradients;
  gradients.reserve(pass.inputs.size());
  for (const Slot& input : pass.inputs) gradients.push_back(input->take());
  send(gradients, kGradients);
}

void Engine::finish_weight_gradients(const Chunk& chunk, Pass& pass, bool is_last) {
  for (size_t i = chunk.groups.size(); i-- > 0;) {
    {
      const auto lap = timers_.time(Phase::kBackward);
      pass.contexts[i].tape.run_deferred();
    }
    reducer_.reduce(chunk.groups[i].finished_units, is_last);
    mesh_.world.poll();
  }
}

int Engine::neighbour(int steps) const {
  return (mesh_.pipeline.rank() + steps + mesh_.pipeline.size()) % mesh_.pipeline.size();
}

void Engine::send(const std::vector<Tensor>& tensors, Lane lane) {
  if (tensors.empty()) return;
  std::vector<Pending>& sends = sends_[lane].emplace_back();
  for (const Tensor& x : tensors)
    sends.push_back(mesh_.pipeline.send(x, neighbour(lane == kActivations ? 1 : -1), lane));
  limit_sends(sends_[lane], pipeline_.sends_in_flight());
}

void Engine::post_receives(const Chunk& chunk, Pass& pass, Lane lane) {
  const std::span own = lane == kActivations ? chunk.inputs : chunk.outputs;
  std::vector<LayerInput> values(own.begin(), own.end());
  if (lane == kActivations && runs_teacher())
    std::ranges::copy(teacher_->inputs(&chunk - part_.chunks.data()), std::back_inserter(values));
  for (const LayerInput& value : values) {
    const Batch& owner =
        value.kind == LayerInput::Kind::kSourceStream ? *pass.batch.whole.source : pass.batch.whole;
    const Tensor x = value.kind == LayerInput::Kind::kTable
                         ? device_.empty(DType::kF32, {value.rows, value.columns})
                         : device_.empty(settings_.precision, {owner.stream.count, value.columns});
    pass.incoming.push_back(
        mesh_.pipeline.receive(x, neighbour(lane == kActivations ? -1 : 1), lane));
  }
}

std::vector<Tensor> Engine::receive(Pass& pass, Lane lane) {
  std::vector<Tensor> tensors;
  for (Pending& message : std::exchange(pass.incoming, {})) {
    const auto lap =
        timers_.time(lane == kActivations ? Phase::kReceiveActivations : Phase::kReceiveGradients);
    tensors.push_back(message.wait());
  }
  return tensors;
}

}  // namespace megalith
