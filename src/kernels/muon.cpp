#include "kernels/muon.h"

#include "base/error.h"
#include "kernels/operands.h"

namespace megalith {

using namespace operand_rules;

void MuonMomentum::check() const {
  operands.check();
  expect(is_like(first_moment, operands.master) && is_real(direction) &&
             direction.shape() == first_moment.shape(),
         "Muon's momentum and direction are shaped like the weights");
}

void MuonMomentum::run(DryDevice& device) const {
  device.count_launch(bytes(operands.gradient, direction) + 2 * bytes(first_moment));
}

void DivideByNorm::check() const {
  expect(is_real(x) && is(squared_norm, kF64, {1, 1}), "DivideByNorm has one fp64 norm");
}

void DivideByNorm::run(DryDevice& device) const { device.count_launch(2 * bytes(x)); }

void MatrixPolynomial::check() const {
  expect(is_real(x) && x.rows() == x.columns() && is(square, kF32, x.shape()),
         "MatrixPolynomial takes a square matrix and its fp32 square");
}

void MatrixPolynomial::run(DryDevice& device) const {
  device.count_launch(2 * bytes(x) + bytes(square));
}

void MuonUpdate::check() const {
  operands.check();
  expect(is_real(direction) && direction.shape() == operands.master.shape(),
         "Muon's direction is shaped like the weights");
}

void MuonUpdate::run(DryDevice& device) const {
  device.count_launch(2 * bytes(operands.master) + bytes(operands.rounded, direction));
}

}  // namespace megalith
