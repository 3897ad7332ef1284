// The wire format of Protocol Buffers, without a schema: a message is a row of numbered fields.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace megalith::protobuf {

/// An integer, an enumerator or a truth.
std::string integer_field(int number, uint64_t value);
std::string float_field(int number, float value);
std::string double_field(int number, double value);

/// A string, or an inner message.
std::string bytes_field(int number, std::string_view value);

/// The value is in the member for its kind, and the others are zero or empty.
struct Field {
  uint64_t number = 0;
  uint64_t integer = 0;
  float real = 0;
  std::string_view bytes;  ///< Also those of a double.
};

/// Takes the first field off a message. Nothing at the end, or at damage, which stays in `message`.
std::optional<Field> take_field(std::string_view& message);

}  // namespace megalith::protobuf
