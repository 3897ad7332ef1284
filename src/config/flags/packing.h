// The flags that decide how documents become GPT's samples: packing and fill-in-the-middle.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "config/options/options.h"
#include "data/data_settings.h"

namespace megalith {

class Tokenizer;

struct PackingFlags {
  Packing packing = Packing::kConcatenate;
  bool has_fim = false;
  double fim_rate = 0.5;
  double spm_rate = 0.5;
  std::string prefix_token = "<fim_prefix>";
  std::string middle_token = "<fim_middle>";
  std::string suffix_token = "<fim_suffix>";
};

void add_packing_flags(Options& options, PackingFlags& flags);

/// Reports those of `names` that are given, if all the files hold conversations.
void report_ignored_for_conversations(const Options& options,
                                      const std::vector<std::string_view>& names,
                                      std::span<const WeightedPath> paths);

/// The other settings must already be set. `tokenizer` may be null.
void set_packing(const Options& options, const PackingFlags& flags, const Tokenizer* tokenizer,
                 DataSettings& data);

}  // namespace megalith
