// awkward: spends 150 ms of CPU time in a function that tests rename, through an inlined one, under a thread name
// that is hard to quote. Then it sleeps 5 times for 20 ms, and calls epoll_ctl(-1, 7, N, 0x1230) for N from 0 to 9.
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static inline __attribute__((always_inline)) void inlined_spin(void) {
    for (volatile int i = 0; i < 200000; i++) {}
}

__attribute__((noipa)) void name_to_replace(void) {
    while (clock() < CLOCKS_PER_SEC * 150 / 1000)
        inlined_spin();
}

__attribute__((noipa)) void nap(void) {
    for (int i = 0; i < 5; i++)
        usleep(20000);
}

int main(void) {
    prctl(PR_SET_NAME, "# a;\"b\n\xff</g>");
    name_to_replace();
    nap();
    for (long n = 0; n < 10; n++)
        syscall(SYS_epoll_ctl, -1L, 7L, n, 0x1230L);
    return 0;
}
