// Run-time choice among the copies of a kernel.
//
// A *.simd.c file is compiled once for each instruction set. It includes simd/vector.h and names its entry
// points FT_KERNEL(name). A header declares them with FT_DECLARE_KERNEL, and callers write
// FT_DISPATCH(name)(arguments), once for a buffer and never for a word.
#pragma once

#include <stdatomic.h>

typedef enum { FT_SCALAR, FT_NEON, FT_AVX2, FT_AVX512 } ft_simd;

extern _Atomic ft_simd ft_active_simd;

#if defined(__x86_64__)
#define FT_DECLARE_KERNEL(result, name, parameters)                                                          \
    result name##_scalar parameters, name##_avx2 parameters, name##_avx512 parameters
#define FT_DISPATCH(name)                                                                                    \
    (ft_active_simd == FT_AVX512 ? name##_avx512 : ft_active_simd == FT_AVX2 ? name##_avx2 : name##_scalar)
#elif defined(__aarch64__)
#define FT_DECLARE_KERNEL(result, name, parameters) result name##_scalar parameters, name##_neon parameters
#define FT_DISPATCH(name) (ft_active_simd == FT_NEON ? name##_neon : name##_scalar)
#else
#define FT_DECLARE_KERNEL(result, name, parameters) result name##_scalar parameters
#define FT_DISPATCH(name) name##_scalar
#endif
