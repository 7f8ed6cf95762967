#pragma once

#include <pthread.h>

/* Starts a named thread with all signals blocked, so that they reach the daemon's loop alone. */
int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *context);
