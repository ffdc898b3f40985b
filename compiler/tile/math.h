// Elementary functions of f32 from plain arithmetic, for any number of lanes.
#pragma once

#include <limits>

#include "compiler/tile/expr.h"

namespace jitattn::tile {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

// e^x for x <= 80, to 2e-7, or to 1e-4 if `coarse`. It is exactly 1 at 0 and exactly 0 below -64.
Expr PolynomialExp(const Expr& x, bool coarse);

// 2^x for x <= 127, as finely. It is exactly 0 from -127 down, and NaN stays NaN.
Expr ShortExp2(const Expr& x, bool coarse);

// Of a positive, normal x; NaN stays NaN.
Expr Log(const Expr& x);

// The rest take any f32, and are good to a few ulps.
Expr PolynomialExp2(const Expr& x);
Expr AnyExp(const Expr& x);
Expr AnyLog(const Expr& x, bool base_two);
Expr Tanh(const Expr& x);
// Of x times `scale`, to 1e-6 of the result. It is for chips with instructions for 2^x and 1/x.
Expr ShortTanh(const Expr& x, const Expr& scale);
// Its error grows with |y log2 x|.
Expr Pow(const Expr& x, const Expr& y);
// Of x plus so many quarter turns. Its error grows past |x| = 10^4.
Expr Sin(const Expr& x, int quarters);
// To the nearest, and a tie to even.
Expr Round(const Expr& x);
Expr Floor(const Expr& x);

}  // namespace jitattn::tile
