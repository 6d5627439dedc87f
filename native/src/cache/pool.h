// The word caches that outlive a call. Each holds the words of one model and serves one thread at a time, and
// together they stay within the process's budget.
#pragma once

#include "cache/words.h"

// A cache for the model with this serial number, to encode about `units` of text. NULL if there is none to
// spare, since no call waits for another.
ft_word_cache *ft_borrow_cache(uint64_t model, size_t units);
void ft_return_cache(ft_word_cache *cache);

// Gives a borrowed cache a larger table or more arena, if it is short of either and the budget allows. No
// value from it may be in use.
void ft_grow_cache(ft_word_cache *cache);

FT_INLINE bool ft_cache_may_need_room(const ft_word_cache *cache) {
    return cache->added >= 512 || cache->refused;
}

// Frees the idle caches of a model that is going away.
void ft_drop_caches(uint64_t model);

// Frees all idle caches too.
void ft_caches_set_budget(size_t bytes);
