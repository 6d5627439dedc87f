// The process's helper threads.
#pragma once

#include "base/base.h"

// The number of threads that one call may use, the caller's included.
unsigned ft_thread_count(void);

// Runs work(context) on the calling thread and on up to `threads - 1` idle helpers at once, and returns
// when all have ended. Any number of helpers may take part, none included, so `work` claims its tasks from
// an atomic counter in the context until none is left.
void ft_run_parallel(void (*work)(void *context), void *context, size_t threads);
