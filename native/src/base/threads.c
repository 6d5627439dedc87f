// Helpers start on first need and sleep between calls. One call has them at a time; a call that finds them
// taken works alone, since the cores are then busy anyway. A forked child starts its own.
//
// A call shares out several steps in quick succession, and waking a thread takes as long as a short step. So
// both sides spin for some tens of microseconds before they sleep.
#include "base/threads.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

#include "fasttok.h"

enum { SPINS = 2000, COPIED_AT_ONCE = 128 * FT_SCALE };

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t wake, done;
    void (*work)(void *); // not NULL while a call has the helpers
    void *context;
    size_t started;
    atomic_size_t wanted, working; // changed under the lock, and watched without it
} helper_pool;

#define EMPTY_POOL                                                                                           \
    {.lock = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER, .done = PTHREAD_COND_INITIALIZER}

static helper_pool pool = EMPTY_POOL;
static atomic_uint thread_count = 1;

void ft_set_threads(unsigned count) {
    thread_count = FT_MAX(count, 1);
}

unsigned ft_thread_count(void) {
    return thread_count;
}

static void forget_helpers(void) {
    pool = (helper_pool)EMPTY_POOL;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_helpers);
}

// Lets go of the lock for a moment, or until the count is zero or is not, as asked.
static void spin_until(const atomic_size_t *count, bool is_zero) {
    if (!*count == is_zero) return;
    pthread_mutex_unlock(&pool.lock);
    for (int spin = 0; spin < SPINS && !*count != is_zero; spin++) {
#if defined(__x86_64__)
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        __asm__ volatile("isb");
#endif
    }
    pthread_mutex_lock(&pool.lock);
}

static void *help(void *unused) {
    pthread_mutex_lock(&pool.lock);
    for (;;) {
        spin_until(&pool.wanted, false);
        while (!pool.wanted) pthread_cond_wait(&pool.wake, &pool.lock);
        pool.wanted--;
        pool.working++;
        pthread_mutex_unlock(&pool.lock);
        pool.work(pool.context);
        pthread_mutex_lock(&pool.lock);
        assert(pool.working && pool.work);
        pool.working--;
        if (!pool.working) pthread_cond_signal(&pool.done);
    }
    return unused;
}

// Helpers block every signal, so that signals reach the host's own threads.
static void start_helpers(size_t count) {
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    for (; pool.started < count; pool.started++) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, help, NULL)) break;
        pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

static bool call_helpers(void (*work)(void *), void *context, size_t count) {
    pthread_mutex_lock(&pool.lock);
    bool idle = !pool.work;
    if (idle) {
        if (pool.started < count) start_helpers(count);
        pool.work = work;
        pool.context = context;
        pool.wanted = count;
    }
    pthread_mutex_unlock(&pool.lock);
    if (idle) pthread_cond_broadcast(&pool.wake);
    return idle;
}

static void dismiss_helpers(void) {
    pthread_mutex_lock(&pool.lock);
    pool.wanted = 0;
    spin_until(&pool.working, true);
    while (pool.working) pthread_cond_wait(&pool.done, &pool.lock);
    pool.work = NULL;
    pthread_mutex_unlock(&pool.lock);
}

void ft_run_parallel(void (*work)(void *), void *context, size_t threads) {
    threads = FT_MIN(threads, ft_thread_count());
    bool helped = threads > 1 && call_helpers(work, context, threads - 1);
    work(context);
    if (helped) dismiss_helpers();
}

typedef struct {
    ft_range_function *work;
    void *context;
    size_t count, step;
    atomic_size_t claimed;
} ranges;

static void run_ranges(void *context) {
    ranges *job = context;
    for (;;) {
        size_t start = atomic_fetch_add(&job->claimed, job->step);
        if (start >= job->count) return;
        job->work(job->context, start, FT_MIN(start + job->step, job->count));
    }
}

void ft_run_ranges(ft_range_function *work, void *context, size_t count, size_t step) {
    if (count < 2 * step || ft_thread_count() == 1)
        work(context, 0, count);
    else
        ft_run_parallel(run_ranges, &(ranges){work, context, count, step, 0}, count / step);
}

typedef struct {
    uint8_t *to;
    const uint8_t *from;
} copy;

static void copy_range(void *context, size_t start, size_t end) {
    const copy *job = context;
    memcpy(job->to + start, job->from + start, end - start);
}

void ft_copy_shared(void *to, const void *from, size_t size) {
    ft_run_ranges(copy_range, &(copy){to, from}, size, COPIED_AT_ONCE);
}
