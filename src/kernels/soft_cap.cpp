#include "kernels/soft_cap.h"

#include "base/error.h"
#include "kernels/operands.h"

namespace megalith {

using namespace operand_rules;

void SoftCap::check() const { expect(is_real(x) && cap > 0, "SoftCap has a positive cap"); }

void SoftCap::run(DryDevice& device) const { device.count_launch(2 * bytes(x)); }

}  // namespace megalith
