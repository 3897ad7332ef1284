// Typed access to config.json or an object in it. A key that is null counts as absent.
// It remembers which keys were asked for, so that the others can be refused.
#pragma once

#include <initializer_list>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "kernels/activation.h"

namespace megalith {

inline constexpr const char* kModelConfigFile = "config.json";

class ConfigFields {
 public:
  explicit ConfigFields(const Json& object) : object_(object) {}

  bool has(const char* key) const;
  bool is_null(const char* key) const;

  bool flag(const char* key, bool fallback) const;
  double number(const char* key, double fallback) const;
  std::string word(const char* key, const std::string& fallback) const;
  int64_t size(const char* key, int64_t fallback) const;
  Activation activation(const char* key, const std::string& fallback) const;

  /// An empty object if the key is absent.
  Json object(const char* key) const;

  /// The ids under a key that holds one, a list of them or none, as far as they are in the
  /// vocabulary.
  std::vector<int32_t> ids(const char* key, int64_t vocabulary) const;

  /// Reads `pad_token_id`. Here null means that there is none, and only a missing key falls back.
  std::optional<int64_t> padding_id(std::optional<int64_t> fallback) const;

  /// Refuses any other value of the key. That one must be what transformers assumes without it.
  void only(const char* key, const Json& value) const;

  /// Accepts keys that do not change what the model computes, whatever they hold.
  void harmless(std::initializer_list<std::string_view> keys) const;

  /// Of the keys that any model type may have, accepts those that do not change what a model
  /// computes, and refuses values of the others that would.
  void read_common_keys(bool is_encoder_decoder) const;

  /// Refuses the keys that nothing has asked for. `owner` is the model type or the object's name.
  void refuse_unknown_keys(std::string_view owner) const;

  [[noreturn]] void unsupported(const char* key, std::string_view supported) const;

  const Json& json() const { return object_; }

 private:
  template <class Value>
  Value get(const char* key, Value fallback) const;
  std::string text(const char* key) const;

  const Json& object_;
  mutable std::set<std::string> known_keys_;
};

/// The name in config.json of an activation without a gate. Any other gets that of the exact GELU.
std::string_view config_name(Activation activation);

}  // namespace megalith
