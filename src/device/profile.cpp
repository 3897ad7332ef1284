#include "device/profile.h"

#include <cxxabi.h>

#include <cstdlib>

#include "base/error.h"
#include "device/gpu/backend.h"

namespace megalith {

Profile::Span::Span(const std::string& label, Stopwatch& stopwatch, double& total)
    : lap_(stopwatch.start(total)), has_range_(true) {
  push_range(label.c_str());
}

Profile::Span::~Span() {
  if (has_range_) pop_range();
}

// FLOPs and bytes are the same on every device, and a GPU's workspaces are quicker to size.
Profile::Profile(Device& device, Rows& rows)
    : device_(device),
      rows_(rows),
      stopwatch_(make_stopwatch(device)),
      counter_({.kind = DeviceKind::kCuda}) {
  expect(device.profile_ == nullptr, "a device has one profile at a time");
  device.profile_ = this;
}

Profile::~Profile() { device_.profile_ = nullptr; }

Profile::Span Profile::time(const std::string& name, const std::string& form,
                            const KernelCost& cost) {
  Row& row = rows_[{name, form}];
  row.calls += static_cast<int64_t>(cost.launches);
  row.flops += cost.flops;
  row.bytes += cost.bytes;
  return {form.empty() ? name : name + " " + form, *stopwatch_, row.seconds};
}

std::string Profile::name_of(const std::type_info& kernel) {
  const std::unique_ptr<char, void (*)(void*)> demangled(
      abi::__cxa_demangle(kernel.name(), nullptr, nullptr, nullptr), std::free);
  const std::string_view name = demangled ? demangled.get() : kernel.name();
  return std::string(name.substr(name.rfind(':') + 1));
}

}  // namespace megalith
