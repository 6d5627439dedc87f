// Helpers start on first need and sleep between calls. One call has them at a time; a call that finds them
// taken works alone, since the cores are then busy anyway. A forked child starts its own.
#include "base/threads.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

#include "fasttok.h"

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t wake, done;
    void (*work)(void *); // not NULL while a call has the helpers
    void *context;
    size_t started, wanted, working;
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

static void *help(void *unused) {
    pthread_mutex_lock(&pool.lock);
    for (;;) {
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
