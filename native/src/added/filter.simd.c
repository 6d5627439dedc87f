#include "added/added.h"
#include "simd/vector.h"

size_t FT_KERNEL(ft_added_candidate)(const ft_added_filter *filter, const uint8_t *bytes, size_t start,
                                     size_t end) {
    for (; start < end; start += 64) {
        ft_vec here = ft_vec_load(bytes + start);
        uint64_t found = ft_vec_in_set(here, &filter->first);
        if (!found) continue;
        found &= ft_vec_in_set(ft_vec_load(bytes + start + 1), &filter->second) |
                 ft_vec_in_set(here, &filter->alone);
        if (found) return start + __builtin_ctzll(found);
    }
    return end;
}
