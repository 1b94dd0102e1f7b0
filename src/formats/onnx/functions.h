// The elementwise functions of one number that ONNX has too. Import and export both read this.
#pragma once

#include <map>
#include <string_view>

#include "ir/op.h"

namespace supple::onnx {

inline const std::map<Op, std::string_view> unary_functions = {
    {Op::abs, "Abs"},     {Op::acos, "Acos"}, {Op::acosh, "Acosh"}, {Op::asin, "Asin"},
    {Op::asinh, "Asinh"}, {Op::atan, "Atan"}, {Op::atanh, "Atanh"}, {Op::ceil, "Ceil"},
    {Op::cos, "Cos"},     {Op::cosh, "Cosh"}, {Op::erf, "Erf"},     {Op::exp, "Exp"},
    {Op::floor, "Floor"}, {Op::log, "Log"},   {Op::neg, "Neg"},     {Op::round, "Round"},
    {Op::sin, "Sin"},     {Op::sinh, "Sinh"}, {Op::sqrt, "Sqrt"},   {Op::tan, "Tan"},
    {Op::tanh, "Tanh"},
};

}  // namespace supple::onnx
