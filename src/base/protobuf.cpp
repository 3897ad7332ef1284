#include "base/protobuf.h"

#include <cstring>
#include <utility>

namespace megalith::protobuf {
namespace {

enum Wire { kVarint = 0, kFixed64 = 1, kSized = 2, kFixed32 = 5 };

/// Seven bits to a byte, lowest first; the top bit says that more follow.
std::string varint(uint64_t value) {
  std::string bytes;
  for (; value > 0x7F; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::optional<uint64_t> take_varint(std::string_view& bytes) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    value |= uint64_t{byte & 0x7FU} << shift;
    if (byte <= 0x7F) return value;
  }
  return std::nullopt;
}

std::string key(int number, Wire wire) { return varint(number * 8 + wire); }

}  // namespace

std::string integer_field(int number, uint64_t value) {
  return key(number, kVarint) + varint(value);
}

std::string float_field(int number, float value) {
  return key(number, kFixed32).append(reinterpret_cast<const char*>(&value), sizeof value);
}

std::string double_field(int number, double value) {
  return key(number, kFixed64).append(reinterpret_cast<const char*>(&value), sizeof value);
}

std::string bytes_field(int number, std::string_view value) {
  return (key(number, kSized) + varint(value.size())).append(value);
}

std::optional<Field> take_field(std::string_view& message) {
  std::string_view rest = message;
  const uint64_t head = take_varint(rest).value_or(0);
  const uint64_t wire = head % 8;
  Field field{.number = head / 8};
  std::optional<uint64_t> size;
  if (wire == kVarint || wire == kSized) size = take_varint(rest);
  if (wire == kVarint && size) field.integer = std::exchange(*size, 0);
  if (wire == kFixed32) size = sizeof(float);
  if (wire == kFixed64) size = sizeof(double);
  if (field.number == 0 || !size || *size > rest.size()) return std::nullopt;
  if (wire == kFixed32) {
    std::memcpy(&field.real, rest.data(), sizeof field.real);
  } else {
    field.bytes = rest.substr(0, *size);
  }
  message = rest.substr(*size);
  return field;
}

}  // namespace megalith::protobuf
