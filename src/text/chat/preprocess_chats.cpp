// Conversations to a token file and its loss mask. Each conversation is one document.
#include "text/corpus/preprocess.h"

#include <algorithm>
#include <deque>
#include <numeric>

#include "base/error.h"
#include "data/files/token_file_writer.h"
#include "data/files/token_outputs.h"
#include "text/chat/chat_template.h"
#include "text/tokenizers/chat_templates.h"

namespace megalith {
namespace {

struct ChatOutput {
  TokenFileWriter tokens;
  TokenFileWriter mask;
  TokenCounts counts;
};

class ChatSink : public DocumentSink {
 public:
  /// Without a `chat_template` it starts its own, once it has work.
  ChatSink(const PreprocessSettings& settings, const Tokenizer& tokenizer, ChatOutput& output,
           std::unique_ptr<ChatTemplate> chat_template)
      : settings_(settings),
        tokenizer_(tokenizer),
        output_(output),
        template_(std::move(chat_template)) {}

  void prepare(std::span<const std::string_view> objects) override {
    if (!template_)
      template_ = std::make_unique<ChatTemplate>(tokenizer_, Path(), settings_.corpus.chat_key);
    for (RenderedChat& chat : template_->render_with_targets(objects))
      rendered_.push_back(std::move(chat));
  }

  void add(const Document& /*document*/) override {
    const RenderedChat text = std::move(rendered_.front());
    rendered_.pop_front();
    EncodedChat chat = template_->encode(text);
    if (!chat.mask.empty()) chat.mask[0] = 0;  // Nothing predicts the first token.
    if (std::ranges::count(chat.mask, 1) == 0)
      refuse("the chat template renders no assistant turn of this conversation");
    special_names_ += std::ranges::count(text.text, kNameBreak);
    encoded_.push_back(std::move(chat));
  }

  void flush() override {
    TokenCounts& counts = output_.counts;
    counts.special_tokens += std::exchange(special_names_, 0);
    for (const auto& [ids, mask] : std::exchange(encoded_, {})) {
      output_.tokens.append(ids);
      output_.tokens.end_document();
      output_.mask.append(mask);
      output_.mask.end_document();
      counts.sequences = ++counts.documents;
      counts.tokens += std::ssize(ids);
      counts.targets += std::reduce(mask.begin(), mask.end());
      counts.longest = std::max(counts.longest, std::ssize(ids));
      if (const auto unknown = tokenizer_.unknown())
        counts.unknown_tokens += std::ranges::count(ids, *unknown);
      if (counts.documents % settings_.log_interval == 0)
        note("so far: {} conversations, {} tokens", counts.documents, counts.tokens);
    }
  }

 private:
  const PreprocessSettings& settings_;
  const Tokenizer& tokenizer_;
  ChatOutput& output_;
  std::unique_ptr<ChatTemplate> template_;
  std::deque<RenderedChat> rendered_;
  std::vector<EncodedChat> encoded_;
  int64_t special_names_ = 0;
};

}  // namespace

PreprocessCounts preprocess_chats(const PreprocessSettings& settings, const Tokenizer& tokenizer) {
  auto first = std::make_unique<ChatTemplate>(tokenizer, Path(), settings.corpus.chat_key);
  ChatFormat format{chat_templates_of(tokenizer.files()), first->turn_end()};
  if (!format.turn_end) {
    note(
        "warning: the chat template ends the assistant's turn with none of the tokenizer's special "
        "tokens, so the model cannot learn to stop there; use a template that was written for this "
        "tokenizer, or end the turn with {{{{ eos_token }}}}");
  }
  make_folder(settings.output_prefix.parent_path());
  const Path prefix = token_prefix(settings, settings.corpus.json_keys.front());
  if (!settings.overwrites) {
    check_token_files_replaceable(prefix);
    check_token_files_replaceable(loss_mask_prefix(prefix));
  }
  ChatOutput output{{prefix, tokenizer.stamp()}, {loss_mask_prefix(prefix), {kLossMaskStamp, 2}}};
  PreprocessCounts counts{.input = read_corpus(settings.corpus, settings.workers, [&] {
                            return std::make_unique<ChatSink>(settings, tokenizer, output,
                                                              std::exchange(first, nullptr));
                          })};
  counts.outputs = {output.counts};
  if (!counts.has_tokens() && !settings.allows_no_text)
    refuse_empty_corpus(settings.corpus, counts.input.skipped_lines);
  output.tokens.commit_with_mask(output.mask, std::move(format));
  return counts;
}

}  // namespace megalith
