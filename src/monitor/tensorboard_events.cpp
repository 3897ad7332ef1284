#include "monitor/tensorboard_events.h"

#include <array>
#include <bit>
#include <chrono>
#include <cstring>
#include <functional>
#include <optional>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

namespace megalith {
namespace {

using protozero::pbf_writer;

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

/// One framed Event. `add_contents` writes the fields that follow the time and the step.
std::string event(int64_t step, const std::function<void(pbf_writer&)>& add_contents) {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  std::string message;
  pbf_writer writer(message);
  writer.add_double(kWallTime, now.count());
  writer.add_int64(kStep, step);
  add_contents(writer);
  const std::string length = bytes_of<uint64_t>(message.size());
  return length + bytes_of(masked_checksum(length)) + message + bytes_of(masked_checksum(message));
}

/// The step of an iteration_mark(); nullopt for any other event, and for a damaged one.
std::optional<int64_t> marked_iteration(std::string_view message) try {
  std::optional<int64_t> step;
  for (protozero::pbf_reader reader(message.data(), message.size()); reader.next();) {
    if (reader.tag() > kStep) return std::nullopt;
    if (reader.tag() == kStep && reader.has_wire_type(protozero::pbf_wire_type::varint)) {
      step = reader.get_int64();
    } else {
      reader.skip();
    }
  }
  return step;
} catch (const protozero::exception&) {
  return std::nullopt;
}

/// Markdown leaves indented lines alone.
std::string indented(std::string_view text) {
  std::string block = "    ";
  for (const char c : text) {
    block += c;
    if (c == '\n' || c == '\r') block += "    ";
  }
  return block;
}

}  // namespace

std::string version_event() {
  return event(0, [](pbf_writer& writer) { writer.add_string(kFileVersion, "brain.Event:2"); });
}

std::string scalars_event(int64_t step, std::span<const NamedValue> scalars) {
  return event(step, [&](pbf_writer& writer) {
    pbf_writer summary(writer, kSummary);
    for (const auto& [tag, number] : scalars) {
      pbf_writer value(summary, kValue);
      value.add_string(kTag, tag);
      value.add_float(kSimpleValue, static_cast<float>(number));
    }
  });
}

std::string text_event(int64_t step, std::string_view tag, std::string_view text) {
  return event(step, [&](pbf_writer& writer) {
    pbf_writer summary(writer, kSummary);
    pbf_writer value(summary, kValue);
    value.add_string(kTag, std::string(tag) + "/text_summary");
    {
      pbf_writer metadata(value, kMetadata);
      pbf_writer(metadata, kPluginData).add_string(kPluginName, "text");
    }
    pbf_writer tensor(value, kTensor);
    tensor.add_enum(kDType, kStringType);
    tensor.add_string(kStrings, indented(text));
  });
}

std::string iteration_mark(int64_t iteration) {
  return event(iteration, [](pbf_writer& /*writer*/) {});
}

size_t bytes_up_to(std::string_view file, int64_t iteration) {
  size_t at = 0;
  // A killed job can leave a partial record or zeros at the end, and readers stop there.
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
