// Lets a long call be stopped. The slow loops, over words and within one, report their progress here.
#pragma once

#include "base/base.h"

enum { FT_POLL_BYTES = 4096 * FT_SCALE };

typedef struct {
    bool (*interrupted)(void *context); // may be NULL
    void *context;
    size_t bytes; // of work since it was asked
} ft_poll;

FT_INLINE ft_status ft_poll_after(ft_poll *poll, size_t bytes) {
    poll->bytes += bytes;
    if (poll->bytes < FT_POLL_BYTES) return FT_OK;
    poll->bytes = 0;
    return poll->interrupted && poll->interrupted(poll->context) ? FT_INTERRUPTED : FT_OK;
}
