// rivals: two threads on one CPU each use 150 ms of it and never sleep, so they can only be preempted.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <time.h>

__attribute__((noipa)) void *compete(void *unused) {
    for (struct timespec used = {0}; used.tv_sec == 0 && used.tv_nsec < 150000000;) {
        for (volatile int i = 0; i < 100000; i++) {}
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    }
    return unused;
}

int main(void) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(sched_getcpu(), &cpus);
    pthread_t threads[2];
    if (sched_setaffinity(0, sizeof cpus, &cpus)) return 1;
    for (int i = 0; i < 2; i++) pthread_create(&threads[i], NULL, compete, NULL);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
    return 0;
}
