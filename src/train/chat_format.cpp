#include "train/chat_format.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/tokenizers/chat_templates.h"

namespace megalith {
namespace {

Json with_stop_token(Json config, int32_t id) {
  Json& stops = config["eos_token_id"];
  if (!stops.is_array()) stops = stops.is_null() ? Json::array() : Json::array({stops});
  if (std::find(stops.begin(), stops.end(), Json(id)) == stops.end()) stops.push_back(id);
  return config;
}

}  // namespace

void adopt_chat_format(const Dataset& dataset, Job& job) {
  const Corpus* first = nullptr;
  for (const Corpus* corpus : dataset.members_of(Split::kTrain)) {
    if (corpus->chat_format_hash == 0) continue;
    if (first == nullptr) first = corpus;
    if (corpus->chat_format_hash == first->chat_format_hash) continue;
    note("warning: {} and {} were made with different chat templates; checkpoints keep the first",
         first->prefix.string(), corpus->prefix.string());
    break;
  }
  if (first == nullptr) return;
  const ChatFormat format = *dataset.open(*first)->stamp()->chat;
  if (format.turn_end) {
    job.generation_config = std::make_shared<const Json>(with_stop_token(
        job.generation_config ? *job.generation_config : Json::object(), *format.turn_end));
  }
  if (!job.tokenizer) {
    note("warning: without a tokenizer, checkpoints cannot keep the chat template of {}",
         first->prefix.string());
  } else if (chat_templates_of(job.tokenizer->files()) != format.templates) {
    job.tokenizer = with_chat_templates(*job.tokenizer, format.templates);
  }
}

}  // namespace megalith
