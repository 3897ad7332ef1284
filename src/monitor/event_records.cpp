#include "monitor/event_records.h"

#include <array>
#include <bit>
#include <chrono>
#include <cstring>
#include <optional>

#include "base/protobuf.h"

namespace megalith {
namespace {

using protobuf::bytes_field;
using protobuf::integer_field;

// Field numbers of event.proto, summary.proto and tensor.proto.
enum EventField { kWallTime = 1, kStep, kFileVersion, kSummary = 5 };
enum SummaryField { kValue = 1 };
enum ValueField { kTag = 1, kSimpleValue, kTensor = 8, kMetadata };
enum MetadataField { kPluginData = 1 };
enum PluginField { kPluginName = 1 };
enum TensorField { kDType = 1, kStrings = 8 };
constexpr int kStringType = 7;

constexpr size_t kHeaderBytes = sizeof(uint64_t) + sizeof(uint32_t);
constexpr size_t kFrameBytes = kHeaderBytes + sizeof(uint32_t);

/// CRC-32C, rotated and offset as TensorFlow's records have it.
uint32_t masked_checksum(std::string_view bytes) {
  static constexpr auto kTable = [] {
    std::array<uint32_t, 256> table{};
    for (uint32_t byte = 0; byte < table.size(); ++byte) {
      uint32_t rest = byte;
      for (int bit = 0; bit < 8; ++bit) rest = (rest >> 1) ^ (rest % 2 * 0x82F63B78U);
      table[byte] = rest;
    }
    return table;
  }();
  uint32_t sum = ~0U;
  for (const char byte : bytes) sum = (sum >> 8) ^ kTable[(sum ^ static_cast<uint8_t>(byte)) % 256];
  return std::rotr(~sum, 15) + 0xA282EAD8U;
}

template <class Number>
std::string bytes_of(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

std::string event(int64_t step, const std::string& contents) {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  const std::string message =
      protobuf::double_field(kWallTime, now.count()) + integer_field(kStep, step) + contents;
  const std::string length = bytes_of<uint64_t>(message.size());
  return length + bytes_of(masked_checksum(length)) + message + bytes_of(masked_checksum(message));
}

/// Nothing for another event, or for a damaged one.
std::optional<int64_t> marked_iteration(std::string_view message) {
  std::optional<int64_t> step;
  while (const auto field = protobuf::take_field(message)) {
    if (field->number > kStep) return std::nullopt;
    if (field->number == kStep) step = field->integer;
  }
  return message.empty() ? step : std::nullopt;
}

/// Markdown leaves indented lines alone.
std::string indented(std::string_view text) {
  std::string block = "    ";
  for (const char letter : text) {
    block += letter;
    if (letter == '\n' || letter == '\r') block += "    ";
  }
  return block;
}

}  // namespace

std::string version_event() { return event(0, bytes_field(kFileVersion, "brain.Event:2")); }

std::string scalars_event(int64_t step, std::span<const NamedValue> scalars) {
  std::string summary;
  for (const auto& [tag, number] : scalars) {
    summary +=
        bytes_field(kValue, bytes_field(kTag, tag) +
                                protobuf::float_field(kSimpleValue, static_cast<float>(number)));
  }
  return event(step, bytes_field(kSummary, summary));
}

std::string text_event(int64_t step, std::string_view tag, std::string_view text) {
  const std::string value =
      bytes_field(kTag, std::string(tag) + "/text_summary") +
      bytes_field(kMetadata, bytes_field(kPluginData, bytes_field(kPluginName, "text"))) +
      bytes_field(kTensor,
                  integer_field(kDType, kStringType) + bytes_field(kStrings, indented(text)));
  return event(step, bytes_field(kSummary, bytes_field(kValue, value)));
}

std::string iteration_mark(int64_t iteration) { return event(iteration, ""); }

size_t bytes_up_to(std::string_view file, int64_t iteration) {
  size_t at = 0;
  // A kill can leave half a record at the end, or zeros, and readers stop there.
  while (file.size() - at >= kFrameBytes) {
    uint64_t length = 0;
    std::memcpy(&length, file.data() + at, sizeof length);
    if (length == 0 || length > file.size() - at - kFrameBytes) break;
    if (marked_iteration(file.substr(at + kHeaderBytes, length)) > iteration) break;
    at += length + kFrameBytes;
  }
  return at;
}

}  // namespace megalith
