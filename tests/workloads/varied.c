// varied: does the same small things on each run, for filters to tell apart. Three threads, named after trees,
// each make 60 calls of pwrite64 from two functions, with every descriptor and size; the position is a serial
// number. It also fails to open a file, and sleeps for 60 ms.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

static const char *const names[] = {"oak", "oak-sapling", "birch"};
static const int fds[] = {77, 78, 99};
static const size_t sizes[] = {0, 1, 100, 4096, 65536};
static char bytes[65536];

__attribute__((noipa)) long save_index(int fd, size_t size, off_t at) { return pwrite(fd, bytes, size, at) + 1; }
__attribute__((noipa)) long save_data(int fd, size_t size, off_t at) { return pwrite(fd, bytes, size, at) + 2; }

static void *work(void *number) {
    long thread = (long)number;
    prctl(PR_SET_NAME, names[thread]);
    for (int i = 0; i < 60; i++) (i % 2 ? save_index : save_data)(fds[i % 3], sizes[i % 5], thread * 60 + i);
    return NULL;
}

int main(void) {
    int null = open("/dev/null", O_WRONLY);
    dup2(null, 77);
    dup2(null, 78);
    pthread_t threads[3];
    for (long i = 0; i < 3; i++) pthread_create(&threads[i], NULL, work, (void *)i);
    for (long i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    usleep(60000);
    return open("/no/such/file", O_RDONLY) != -1;
}
