// Weights & Biases, through its own Python client: wandb_bridge.py runs as a side process.
#include "monitor/sink.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/python_process.h"
#include "embedded/wandb_bridge.py.h"

namespace megalith {
namespace {

Json init_message(const WandbSettings& settings, const RunStart& start) {
  Json values = Json::object();
  Json sources = Json::object();
  const Json all = settings_to_json(start.settings);
  for (const auto& [flag, setting] : all.items()) {
    values[argument_name(flag)] = setting.at("value");
    sources[argument_name(flag)] = setting.at("source");
  }
  values["sources"] = sources;
  return {{"project", settings.project},
          {"name", settings.name},
          {"group", settings.group},
          {"team", settings.team},
          {"folder", settings.folder.string()},
          {"save_folder", start.save_folder.string()},
          {"resumed_folder", start.resumed_folder.string()},
          {"config", values}};
}

class WandbSink final : public Sink {
 public:
  WandbSink(const WandbSettings& settings, const RunStart& start)
      : init_message_(init_message(settings, start)), bridge_(run_python(kWandbBridge)) {}

  void open() override { send(init_message_); }

  void add(const ChartUpdate& update) override {
    Json row{{"iteration", update.position.iteration},
             {"consumed_samples", update.position.samples},
             {"consumed_tokens", update.position.tokens}};
    for (const auto& [tag, value, axis] : update.points) {
      if (axis == ChartAxis::kIterations) row[tag] = value;
    }
    send({{"row", row}});
  }

  void close(RunStatus status) override {
    send({{"exit_code", status == RunStatus::kFailed ? 1 : 0}});
    if (const std::string reason = failure_reason(); !reason.empty()) fail("{}", reason);
  }

  void cancel() override { bridge_.kill(); }

 private:
  void send(const Json& message) const {
    if (bridge_.write(to_json_line(message) + "\n")) return;
    const std::string reason = failure_reason();
    fail("{}", reason.empty() ? "its Python process has ended" : reason);
  }

  std::string failure_reason() const { return bridge_.finish().value_or(""); }

  Json init_message_;
  ChildProcess bridge_;
};

}  // namespace

std::unique_ptr<Sink> make_wandb_sink(const WandbSettings& settings, const RunStart& start) {
  return std::make_unique<WandbSink>(settings, start);
}

}  // namespace megalith
