#include "simd/dispatch.h"

#include <string.h>

#include "fasttok.h"

static const char *const names[] = {"scalar", "neon", "avx2", "avx512"};

_Atomic ft_simd ft_active_simd;

static bool supported(ft_simd simd) {
#if defined(__x86_64__)
    __builtin_cpu_init();
    if (simd == FT_AVX2)
        return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi") &&
               __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("popcnt");
    if (simd == FT_AVX512)
        return supported(FT_AVX2) && __builtin_cpu_supports("avx512bw") &&
               __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
               __builtin_cpu_supports("avx512vbmi") && __builtin_cpu_supports("avx512vbmi2");
#elif defined(__aarch64__)
    if (simd == FT_NEON) return true;
#endif
    return simd == FT_SCALAR;
}

__attribute__((constructor)) static void choose_best(void) {
    for (ft_simd simd = FT_SCALAR; simd <= FT_AVX512; simd++)
        if (supported(simd)) ft_active_simd = simd;
}

const char *ft_get_simd(void) {
    return names[ft_active_simd];
}

bool ft_set_simd(const char *name) {
    for (ft_simd simd = FT_SCALAR; simd <= FT_AVX512; simd++)
        if (!strcmp(name, names[simd]) && supported(simd)) {
            ft_active_simd = simd;
            return true;
        }
    return false;
}
