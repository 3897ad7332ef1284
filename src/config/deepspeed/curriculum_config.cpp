// Maps both forms of DeepSpeed's sequence-length curriculum onto the --curriculum-* flags.
#include <fmt/format.h>

#include "config/deepspeed/json_settings.h"

namespace megalith {
namespace {

/// The keys that both forms have, in the current section, which is `path`.
void read_curriculum_schedule(JsonSettings& json, const std::string& path) {
  if (!json.has("schedule_type")) json.refuse_key("schedule_type", "is needed");
  json.map("schedule_type", "--curriculum-schedule");
  json.map("min_difficulty", "--curriculum-min-seq-length");
  json.map("max_difficulty", "--curriculum-max-seq-length");
  json.section(path + ".schedule_config");
  json.map("total_curriculum_step", "--curriculum-iters");
  json.map("difficulty_step", "--curriculum-seq-length-step");
  json.map("root_degree", "--curriculum-root-degree");
  json.map_list("difficulty", "--curriculum-seq-lengths");
  json.map_list("max_step", "--curriculum-last-iters");
}

/// Enters `path` if it is enabled. Otherwise all of it is reported as having no effect.
bool enter_enabled(JsonSettings& json, const std::string& path) {
  json.section("");
  if (json.boolean(path + ".enabled") != true) {
    json.ignore({path});
    return false;
  }
  json.section(path);
  return true;
}

void read_old_curriculum(JsonSettings& json) {
  const std::string path = "curriculum_learning";
  if (!enter_enabled(json, path)) return json.unsupported({path}, "make it a section");
  if (json.word("curriculum_type") != "seqlen")
    json.refuse_key("curriculum_type", "must be seqlen");
  read_curriculum_schedule(json, path);
}

void read_curriculum_metric(JsonSettings& json, const std::string& path,
                            const std::string& method) {
  json.section("");
  json.set(path, "--curriculum-method", method);
  json.section(path);
  if (json.word("clustering_type").value_or("single_cluster") != "single_cluster") {
    json.refuse_key("clustering_type",
                    "must be single_cluster; choosing samples by an index is not supported");
  }
  if (json.word("difficulty_type").value_or("value") != "value")
    json.refuse_key("difficulty_type", "must be value, a length in tokens");
  json.ignore({"index_to_sample_path", "index_to_metric_path"});
  read_curriculum_schedule(json, path);
}

void read_data_efficiency(JsonSettings& json) {
  if (!enter_enabled(json, "data_efficiency")) return;
  json.ignore({"seed"});
  json.unsupported({"data_routing"}, "disable it, as there is no random-LTD");
  if (!enter_enabled(json, "data_efficiency.data_sampling")) return;
  json.ignore({"num_epochs", "num_workers", "pin_memory"});
  json.unsupported({"dynamic_batching"}, "disable it, and see --document-packing");
  const std::string path = "data_efficiency.data_sampling.curriculum_learning";
  if (!enter_enabled(json, path)) return;
  json.ignore({"data_cluster_path"});
  const std::string metrics = path + ".curriculum_metrics";
  json.section(metrics);
  const std::vector<std::string> names = json.keys();
  if (names.size() != 1 || (names[0] != "seqlen_truncate" && names[0] != "seqlen_reshape")) {
    json.section(path);
    json.refuse_key("curriculum_metrics",
                    "must have one metric, seqlen_truncate or seqlen_reshape; choosing samples by "
                    "another is not supported");
  }
  read_curriculum_metric(json, fmt::format("{}.{}", metrics, names[0]),
                         names[0].substr(names[0].find('_') + 1));
}

}  // namespace

void read_curriculum(JsonSettings& json) {
  read_old_curriculum(json);
  read_data_efficiency(json);
}

}  // namespace megalith
