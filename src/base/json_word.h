// An enumeration in JSON, as the word that names its value. An unknown word is refused.
#pragma once

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/json.h"

namespace megalith {

template <class Enum>
struct Word {
  Enum& value;
  std::vector<std::string> words;  ///< In the order of the values.
};

template <class Enum>
void to_json(Json& json, const Word<Enum>& word) {
  json = word.words.at(static_cast<size_t>(word.value));
}

template <class Enum>
void from_json(const Json& json, Word<Enum>& word) {
  const auto found = std::ranges::find(word.words, json.get<std::string>());
  if (found == word.words.end()) refuse("{} is not known", json.dump());
  word.value = static_cast<Enum>(found - word.words.begin());
}

}  // namespace megalith
