// What a scheduler tells a job, and what the job before it left: hosts, times and logs.
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/limits.h"
#include "checkpoint/save_folder.h"
#include "cluster/launch/host_list.h"
#include "cluster/time_limit.h"
#include "fuzz/fuzz.h"
#include "monitor/metrics_file.h"
#include "monitor/sink.h"
#include "monitor/tensorboard_events.h"
#include "report/report.h"

namespace megalith::fuzz {
namespace {

void read_hosts(std::string_view input) {
  put("hosts", input);
  for (const ListedHost& host : read_host_file("hosts")) {
    expect(!host.name.starts_with('-') && host.name.find_first_of(" ,:;$\n") == std::string::npos,
           "a launcher takes a host's name for nothing else");
  }
}

Inputs host_seeds() { return {"a slots=4 max_slots = 8 # note\r\nb.c:2\n\nme@d\nme@d", "a\rb\r"}; }

void read_host_ranges(std::string_view input) {
  expect(std::ssize(expand_host_ranges(input)) <= kMaxHosts, "hosts keep to their limit");
}

Inputs range_seeds() { return {"login,nid[001-003,007]", "r[1-2]n[08-11].ib"}; }

void read_counts(std::string_view input) {
  expect(std::ssize(expand_counts(input)) <= kMaxHosts, "counts keep to their limit");
}

Inputs count_seeds() { return {"64(x2),32"}; }

void read_job_details(std::string_view input) {
  expect(gpus_in_job_details(std::string(input)) >= 0, "a count is not negative");
}

Inputs detail_seeds() { return {"Nodes=n[1-2] GRES=gpu:a100:2(IDX:0,2),nic:1\nNodes=n3 GRES="}; }

void read_times(std::string_view input) {
  const std::string text(input);
  for (const auto& time : {parse_duration(text), pbs_time_left(text)}) {
    expect(!time || std::isfinite(time->count()), "a time is finite");
  }
}

Inputs time_seeds() {
  return {"1-02:03:04\n",
          "Job Id: 7\n    Resource_List.walltime = 01:00:00\n    resources_used.walltime = 10:00\n"
          "    stime = Mon Jan  5 10:20:30 2026\n"};
}

void read_events(std::string_view input) {
  expect(bytes_up_to(input, 5) <= input.size(), "what is kept lies in the file");
}

Inputs event_seeds() {
  const NamedValue loss{"loss", 2.5};
  return {version_event() + iteration_mark(5) + scalars_event(5, {&loss, 1}) + iteration_mark(6)};
}

void read_csv(std::string_view input) {
  put("Train_Samples_loss.csv", input);
  make_csv_sink(".", {.position = {.samples = 16}})->open();
}

Inputs csv_seeds() { return {"step,loss\n8,2.5\n16,2.4\n24,2.3\n3"}; }

void continue_metrics(std::string_view input) {
  put("metrics.jsonl", input);
  const MetricsFile file("metrics.jsonl", 2);
}

void plot_metrics(std::string_view input) {
  if (!input.starts_with('{')) return;  // The subject "text" covers compressed files.
  put("metrics.jsonl", input);
  LineReader lines("metrics.jsonl");
  digest_of(read_history(lines, "metrics.jsonl"), 2);
}

Inputs metrics_seeds() {
  return {R"({"iteration":1,"lm_loss":2.5,"grad_norm":1.0,"skipped":false,"consumed_tokens":64}
{"event":"validation","iteration":1,"lm_loss":2.4}
{"event":"end","status":"paused","after_iteration":1}
{"event":"restart","after_iteration":1}
{"iteration":2,"lm_loss":null,"learning_rate":0.001,"elapsed_ms":3.5,"tokens_per_second":9}
{"event":"spike","iteration":2,"measure":"lm_loss","value":NaN,"median":2.5}
{"event":"task","iteration":2,"task":"piqa","items":9,"acc":0.5}
{"event":"layer_norms","iteration":2,"layers":[{"name":"head","grad_norm":null,"weight_norm":3}]}
{"event":"diagnosis","iteration":2,"layer":"head","samples":[{"sample":5,"loss":7}]}
{"event":"corpus_validation","iteration":2,"corpus":"web","lm_loss":2.4}
{"iteration":3,"lm)"};
}

void read_latest(std::string_view input) {
  put({{"latest_checkpointed_iteration.txt", std::string(input)},
       {"iter_0000200/manifest.json", ""}});
  find_checkpoint(".");
}

Inputs latest_seeds() { return {"200\r\n"}; }

}  // namespace

Subject cluster_parsers() {
  return {{'h', read_hosts, host_seeds},          {'r', read_host_ranges, range_seeds},
          {'n', read_counts, count_seeds},        {'t', read_times, time_seeds},
          {'e', read_events, event_seeds},        {'c', read_csv, csv_seeds},
          {'m', continue_metrics, metrics_seeds}, {'l', read_latest, latest_seeds},
          {'p', plot_metrics, metrics_seeds},     {'g', read_job_details, detail_seeds}};
}

}  // namespace megalith::fuzz
