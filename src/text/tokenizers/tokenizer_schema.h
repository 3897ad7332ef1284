// The parts of a tokenizer.json that are built in, and the keys that each may have. Every one of
// those keys is honoured, or cannot change an id or a decoded text.
#pragma once

#include <functional>
#include <string_view>

#include "base/json.h"

namespace megalith {

/// Refuses any other part or key by name. The model must have a type.
void check_tokenizer_schema(const Json& document);

/// Calls `read` on the part under `stage` ("normalizer"), or on each member if it is a Sequence.
void for_each_part(const Json& document, std::string_view stage,
                   const std::function<void(const Json&)>& read);

/// `kind` says what `value` is: "normalizer", "BPE option".
[[noreturn]] void refuse_part(std::string_view kind, const Json& value);

}  // namespace megalith
