// variety: a parent, a named thread and a forked child each spend CPU time in their own function: in the vdso,
// in the kernel and in generated code, which is listed in /tmp/perf-PID.map. Prints the parent's pid.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static int busy(void) {
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return used.tv_sec == 0 && used.tv_nsec < 100000000;
}

__attribute__((noipa)) void *in_vdso(void *unused) {
    pthread_setname_np(pthread_self(), "the thread");
    while (busy())
        for (int i = 0; i < 100000; i++) time(NULL);
    return unused;
}

__attribute__((noipa)) void in_kernel(void) {
    while (busy()) getppid();
}

__attribute__((noipa)) void in_generated_code(void) {
#if defined(__x86_64__)
    // push rbp; mov rbp, rsp; 1: dec rdi; jnz 1b; pop rbp; ret
    static const unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3};
#else
    // 1: subs x0, x0, 1; b.ne 1b; ret
    static const unsigned code[] = {0xf1000400, 0x54ffffe1, 0xd65f03c0};
#endif
    char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, code, sizeof code);
    __builtin___clear_cache(page, page + sizeof code);
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    fprintf(map, "%lx %zx generated_loop\n", (unsigned long)page, sizeof code);
    fclose(map);
    while (busy()) ((void (*)(long))page)(1000000);
}

int main(void) {
    if (fork() == 0) {
        in_kernel();
        return 0;
    }
    pthread_t thread;
    pthread_create(&thread, NULL, in_vdso, NULL);
    in_generated_code();
    pthread_join(thread, NULL);
    wait(NULL);
    printf("%d\n", getpid());
    return 0;
}
