// The process's helper threads.
#pragma once

#include "base/base.h"

// The number of threads that one call may use, the caller's included.
unsigned ft_thread_count(void);

// Runs work(context) on the calling thread and on up to `threads - 1` idle helpers at once, and returns
// when all have ended. Any number of helpers may take part, none included, so `work` claims its tasks from
// an atomic counter in the context until none is left.
void ft_run_parallel(void (*work)(void *context), void *context, size_t threads);

// Runs work(context, start, end) over 0 .. count, in ranges of `step`, on as many threads as have one to
// take.
typedef void ft_range_function(void *context, size_t start, size_t end);
FT_API void ft_run_ranges(ft_range_function *work, void *context, size_t count, size_t step);

// memcpy, on several threads if there is enough to share.
void ft_copy_shared(void *to, const void *from, size_t size);
