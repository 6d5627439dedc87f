// The 64-byte vector of the instruction set that this *.simd.c file is being compiled for.
// simd/scalar.h says what each operation means. In a mask, bit i stands for byte i.
#pragma once

#include "base/base.h"
#include "simd/byte_set.h"
#include "simd/dispatch.h"

#include FT_ISA_HEADER

#define FT_PASTE(name, isa) name##_##isa
#define FT_WITH_SUFFIX(name, isa) FT_PASTE(name, isa)
#define FT_KERNEL(name) FT_WITH_SUFFIX(name, FT_ISA)
