// Asserts that bad input is refused for the right reason.
#pragma once

#include <gtest/gtest.h>

#include <initializer_list>
#include <string_view>

#include "base/error.h"

namespace megalith {

/// Succeeds if `action` throws an InputError whose message holds every one of `parts`.
template <class Action>
testing::AssertionResult is_refused(const Action& action,
                                    std::initializer_list<std::string_view> parts) {
  try {
    action();
  } catch (const InputError& error) {
    for (const std::string_view part : parts) {
      if (std::string_view(error.what()).find(part) == std::string_view::npos) {
        return testing::AssertionFailure() << "'" << error.what() << "' lacks '" << part << "'";
      }
    }
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "it was accepted";
}

}  // namespace megalith
