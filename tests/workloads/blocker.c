// blocker: blocks for about 300 ms in a sleep, 400 ms on a mutex and 500 ms on a pipe, then runs for 200 ms.
// Prints, as JSON, the nanoseconds that each really took, its own and its helper's thread ids, and its wall time.
// guest flags: -O2 -fomit-frame-pointer
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t barrier;
static int ends[2], helper_tid;

static long long now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

#define TIMED(name, statement)                    \
    __attribute__((noipa)) long long name(void) { \
        long long start = now(CLOCK_MONOTONIC);   \
        statement;                                \
        return now(CLOCK_MONOTONIC) - start;      \
    }

TIMED(in_sleep, usleep(300000))
TIMED(on_mutex, pthread_mutex_lock(&mutex))
TIMED(on_pipe, char byte; if (read(ends[0], &byte, 1) != 1) _exit(1))
TIMED(running, long long end = now(CLOCK_THREAD_CPUTIME_ID) + 200000000; while (now(CLOCK_THREAD_CPUTIME_ID) < end))

static void *helper(void *unused) {
    helper_tid = gettid();
    pthread_mutex_lock(&mutex);
    pthread_barrier_wait(&barrier);
    usleep(400000);
    pthread_mutex_unlock(&mutex);
    usleep(500000);
    if (write(ends[1], "", 1) != 1) _exit(1);
    return unused;
}

int main(void) {
    long long start = now(CLOCK_MONOTONIC), sleep_ns = in_sleep();
    pthread_t thread;
    if (pipe(ends) || pthread_barrier_init(&barrier, NULL, 2) || pthread_create(&thread, NULL, helper, NULL)) return 1;
    pthread_barrier_wait(&barrier);
    long long mutex_ns = on_mutex(), pipe_ns = on_pipe();
    running();
    pthread_join(thread, NULL);
    printf("{\"in_sleep\":%lld,\"on_mutex\":%lld,\"on_pipe\":%lld,\"tid\":%d,\"helper\":%d,\"wall\":%lld}\n", sleep_ns,
           mutex_ns, pipe_ns, gettid(), helper_tid, now(CLOCK_MONOTONIC) - start);
    return 0;
}
